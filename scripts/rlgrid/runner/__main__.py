"""`python -m rlgrid.runner FOLDER`, started in the study folder, is the command of every job."""

import sys

from rlgrid.runner.job import main

sys.exit(main(sys.argv[1:]))
