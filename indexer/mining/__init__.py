"""Hard-example mining: items, their embeddings, and their neighbours in other tracks."""
