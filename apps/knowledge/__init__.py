"""Knowledge bases, their documents and their search; and the notes that agents keep."""
