"""One attempt: `preparing.py` readies the folder, and `running.py` starts and stops the trainer.

Meanwhile `monitor.py` follows its progress, and `endings.py` decides when and how it has ended.
"""
