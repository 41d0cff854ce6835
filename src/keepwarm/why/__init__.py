"""What broke a cache: the text, its price and the remedy.

The engine knows only hashes, and says that a request missed and which earlier one it should have
read. Here the two texts are compared (`differences`), each difference is matched with a known
culprit (`culprits`), and the result (`explanation`) is put into words (`misses`). Its user sees
`excerpts` of the prompt, and a log gets only their `shapes`.
"""
