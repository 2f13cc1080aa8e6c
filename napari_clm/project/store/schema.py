"""The SQL schema of each project format version.

A project's schema is compared with these texts when it is opened, so a released text never
changes, not even in its whitespace. A change needs a new text and a step in `migration.py`.
"""

APPLICATION_ID = int.from_bytes(b"nCLM")

_VERSION_1 = """
CREATE TABLE images (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, frame INTEGER,
    stamp TEXT, digest TEXT);
CREATE TABLE landmarks (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE revisions (
    id INTEGER PRIMARY KEY, image INTEGER NOT NULL REFERENCES images, rater TEXT NOT NULL,
    time TEXT NOT NULL, action TEXT NOT NULL, accepted INTEGER NOT NULL,
    by_hand INTEGER NOT NULL, marks BLOB NOT NULL);
CREATE INDEX history ON revisions (image, rater);
CREATE INDEX acceptances ON revisions (rater) WHERE action = 'Accept';
CREATE TABLE heads (
    rater TEXT, image INTEGER, revision INTEGER NOT NULL REFERENCES revisions,
    PRIMARY KEY (rater, image)) WITHOUT ROWID;
CREATE VIEW labels AS
    SELECT heads.rater, heads.image, revision, accepted, marks
    FROM heads JOIN revisions ON revisions.id = revision WHERE accepted OR length(marks);
CREATE TABLE facts (
    id INTEGER PRIMARY KEY, image INTEGER REFERENCES images, name TEXT NOT NULL,
    rater TEXT NOT NULL, time TEXT NOT NULL, value TEXT NOT NULL);
CREATE INDEX latest_facts ON facts (image, name);
CREATE TABLE proposals (
    image INTEGER REFERENCES images, rater TEXT, review INTEGER NOT NULL, doubt REAL NOT NULL,
    points BLOB NOT NULL, covariance BLOB, PRIMARY KEY (rater, image));
CREATE TABLE models (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, method TEXT NOT NULL,
    settings TEXT NOT NULL, images INTEGER NOT NULL, error REAL, unit TEXT NOT NULL,
    created TEXT NOT NULL, learns_from TEXT UNIQUE, lesson TEXT, landmarks TEXT NOT NULL);
CREATE TABLE model_files (
    model INTEGER PRIMARY KEY REFERENCES models ON DELETE CASCADE, file BLOB NOT NULL);
CREATE TABLE preferences (name TEXT PRIMARY KEY, value TEXT NOT NULL)
"""

# `revisions` and `attributes` are append-only. Large columns come last, so that SQLite reads the
# others without paging through them. The scheme attribute's `ndim` sizes the packed points.
_VERSION_2 = """
CREATE TABLE images (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, frame INTEGER,
    file_signature TEXT, digest TEXT);
CREATE TABLE landmarks (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE revisions (
    id INTEGER PRIMARY KEY, image INTEGER NOT NULL REFERENCES images, rater TEXT NOT NULL,
    time TEXT NOT NULL, action TEXT NOT NULL, action_subject TEXT NOT NULL,
    is_undo INTEGER NOT NULL, accepted INTEGER NOT NULL, manual_point_count INTEGER NOT NULL,
    packed_landmarks BLOB NOT NULL);
CREATE INDEX history ON revisions (image, rater);
CREATE INDEX acceptances ON revisions (rater) WHERE action = 'accept';
CREATE TABLE latest_revisions (
    rater TEXT, image INTEGER, revision INTEGER NOT NULL REFERENCES revisions,
    PRIMARY KEY (rater, image)) WITHOUT ROWID;
CREATE VIEW labels AS
    SELECT latest_revisions.rater, latest_revisions.image, revision, accepted, packed_landmarks
    FROM latest_revisions JOIN revisions ON revisions.id = revision
    WHERE accepted OR length(packed_landmarks);
CREATE TABLE attributes (
    id INTEGER PRIMARY KEY, image INTEGER REFERENCES images, name TEXT NOT NULL,
    rater TEXT NOT NULL, time TEXT NOT NULL, value TEXT NOT NULL);
CREATE INDEX latest_attributes ON attributes (image, name);
CREATE TABLE proposals (
    image INTEGER REFERENCES images, rater TEXT, review_reasons TEXT NOT NULL,
    relative_uncertainty REAL NOT NULL, points BLOB NOT NULL, covariance BLOB,
    PRIMARY KEY (rater, image));
CREATE TABLE models (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, method TEXT NOT NULL,
    settings TEXT NOT NULL, image_count INTEGER NOT NULL, error REAL, unit TEXT NOT NULL,
    created TEXT NOT NULL, source_rater TEXT UNIQUE, training_fingerprint TEXT,
    landmark_ids TEXT NOT NULL);
CREATE TABLE model_files (
    model INTEGER PRIMARY KEY REFERENCES models ON DELETE CASCADE, file BLOB NOT NULL);
CREATE TABLE preferences (name TEXT PRIMARY KEY, value TEXT NOT NULL)
"""

SCHEMA_STATEMENTS = {
    version: [statement.strip() for statement in text.split(";")]
    for version, text in enumerate([_VERSION_1, _VERSION_2], start=1)
}
FORMAT_VERSION = max(SCHEMA_STATEMENTS)
