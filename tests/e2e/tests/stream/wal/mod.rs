//! What is particular to PostgreSQL's log.
