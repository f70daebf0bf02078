"""What people read: a module and a template for each page.

A report only shows the results that it is handed. The template has the page's order and its sentences, and the
module has its figures and the layout of its tables. `page.py` says how to add one.
"""
