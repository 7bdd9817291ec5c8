"""Random-weight models with the widths and number formats of DeepSeek V4."""
