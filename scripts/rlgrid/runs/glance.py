from rlgrid.runs.codec import read_json_quickly as json_in

__all__ = ["json_in"]
