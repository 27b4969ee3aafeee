"""/admin/, the owners' portal."""
