hidden: exposed
