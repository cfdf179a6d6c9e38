-- A folder's last listing, while all of its pages are in `pages` and its own stamp can tell whether it still holds.
CREATE TABLE listings (
    folder INTEGER PRIMARY KEY REFERENCES folders ON DELETE CASCADE,
    record BLOB NOT NULL,                -- as MessagePack
    names  BLOB                          -- of its files, packed; NULL if no write to one can matter to the monitor
);

CREATE TRIGGER listing_needs_its_pages AFTER DELETE ON pages
BEGIN
    DELETE FROM listings WHERE folder = old.folder;
END;
