"""The built-in operators, with a folder for each kind of data. `fn` finds them by itself."""
