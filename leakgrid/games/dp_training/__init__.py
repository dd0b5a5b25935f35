"""Does a watched DP-SGD loop keep its claim, and if not, which part is wrong?"""
