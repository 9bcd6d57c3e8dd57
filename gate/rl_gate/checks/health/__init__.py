"""Did training go well, and is the judged version fit to promote?"""
