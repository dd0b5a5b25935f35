"""Does a language model write its training texts out, word for word?"""
