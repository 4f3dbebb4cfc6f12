//! What is particular to the binlog of MySQL and MariaDB.
