-- Two tables of the library's database, in one job.
CREATE TABLE loan_cdc (id INT, isbn STRING, days INT, PRIMARY KEY (id) NOT ENFORCED) WITH (
  'connector' = 'postgres-cdc', 'hostname' = 'library.example.com', 'username' = 'cdc', 'password' = 'pw-secret',
  'database-name' = 'library', 'schema-name' = 'public', 'table-name' = 'loan', 'slot.name' = 'loan');
CREATE TABLE book_cdc (isbn STRING, title STRING, PRIMARY KEY (isbn) NOT ENFORCED) WITH (
  'connector' = 'postgres-cdc', 'hostname' = 'library.example.com', 'username' = 'cdc', 'password' = 'pw-secret',
  'database-name' = 'library', 'schema-name' = 'public', 'table-name' = 'book', 'slot.name' = 'book');
CREATE TABLE long_loan (id INT, isbn STRING, PRIMARY KEY (id) NOT ENFORCED) WITH (
  'connector' = 'jdbc', 'url' = 'jdbc:postgresql://reports.example.com/reports', 'table-name' = 'long_loan',
  'username' = 'etl', 'password' = 'pw-secret');
CREATE TABLE title (isbn STRING, title STRING, PRIMARY KEY (isbn) NOT ENFORCED) WITH (
  'connector' = 'jdbc', 'url' = 'jdbc:postgresql://reports.example.com/reports', 'table-name' = 'title',
  'username' = 'etl', 'password' = 'pw-secret');

EXECUTE STATEMENT SET
BEGIN
  INSERT INTO long_loan SELECT id, isbn FROM loan_cdc WHERE days > 14;
  INSERT INTO title SELECT isbn, UPPER(title) FROM book_cdc;
END;
