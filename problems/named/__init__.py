"""Named problems: thin functions over the algebra and the shared solver."""
