"""Named penalties, each a short function over the algebra."""
