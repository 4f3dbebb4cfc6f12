//! A client that we did not write can use `oracle-sim`.

use redoflow_e2e::{Db, Options, python};

#[test]
fn python_oracledb_runs_sql_and_mines_it() {
    let db = Db::simulator(Options::default());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stream/thin_client.py");
    let output = python().arg(script).args([&db.address(), &db.name, &db.password]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let expected = [
        "1|Ann|2024-02-29 01:02:03|1.5|None",
        "2|仓库|None|-0.25|5000",
        "ORA-00001",
        r#"insert into "APP"."T"("ID","NAME","BORN","SCORE","BODY") values ('1','Ann',TO_DATE('29-FEB-24', 'DD-MON-RR'),'1.5',EMPTY_CLOB());"#,
    ];
    assert_eq!(String::from_utf8_lossy(&output.stdout).lines().collect::<Vec<_>>(), expected);
}
