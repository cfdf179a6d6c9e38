"""The file system of this host, mounted shares included."""
