"""Starting a run from the parent that `init_from` names."""
