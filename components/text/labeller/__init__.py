"""A rule-based labeller of the findings that a report states. It is not CheXbert."""
