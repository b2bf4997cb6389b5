"""Moving whole trees in and out of the store: export, import, deletion and backup."""
