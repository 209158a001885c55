"""Playing episodes with policies that do not learn, and comparing their results."""
