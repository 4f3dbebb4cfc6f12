//! Cases of `copySchema`, for both kinds. The source's own server is the model: whatever it accepts
//! must reach the copy, and where nothing was listed the copy must accept and refuse just the same.

use std::fmt::{self, Display};

use redoflow_e2e::{Db, Job, Kind, Logged};

use crate::campaign::Generated;
use crate::dice::Dice;
use crate::lab::Lab;
use crate::play::Tally;
use crate::verdict::{Verdict, fault, succeeded};

const TABLES: [&str; 3] = ["t_a", "t_b", "t_c"];
/// So few values that statements often collide. They begin at 1, since MySQL numbers a 0 anew.
const VALUES: usize = 5;
const ROUNDS: usize = 3;
const FILTER: &str = "grp <> 2";

pub struct Case {
    seed: u64,
    features: Vec<String>,
    source: Kind,
    target: Kind,
    is_stream: bool,
    tables: &'static [&'static str],
    /// Deleted rows stay in the target.
    keeps_rows: bool,
    overwrites: bool,
    /// The first table has [`FILTER`].
    is_filtered: bool,
    schema: Vec<String>,
    /// The statements before each run, and last those that are tried on both sides.
    rounds: Vec<Vec<String>>,
}

impl Generated for Case {
    const KIND: &str = "schemas";

    /// Sixteen seeds in a row cover every pair.
    fn draw(seed: u64, allowed: Option<&[String]>) -> Case {
        let dice = Dice::new(seed, allowed);
        let source = Kind::ALL[(seed % 4) as usize];
        let is_stream = source != Kind::Sqlite && dice.chance("stream", 50);
        let mut case = Case {
            seed,
            features: Vec::new(),
            source,
            target: Kind::ALL[((seed + seed / 4) % 4) as usize],
            is_stream,
            tables: &TABLES[..dice.pick("tables", &[(1, 20), (2, 50), (3, 30)])],
            keeps_rows: dice.chance("keeps-rows", 15),
            overwrites: !is_stream && dice.chance("overwrite", 25),
            is_filtered: dice.chance("filter", 15),
            schema: Vec::new(),
            rounds: Vec::new(),
        };
        case.draw_schema(&dice);
        for round in 0..=ROUNDS {
            let statements = (0..6 * case.tables.len() + 4)
                .map(|place| case.statement(&dice, &format!("{round}.{place}"), round == 0));
            let mut statements: Vec<String> = statements.collect();
            if round == 2 && dice.chance("unique-dropped", 25) {
                let of = if source == Kind::MariaDb {
                    " ON t_a"
                } else {
                    ""
                };
                statements.insert(0, format!("DROP INDEX t_a_code{of}"));
            }
            case.rounds.push(statements);
        }
        case.features = dice.into_features();
        case
    }

    fn play(&self, _lab: &mut Lab, tally: &mut Tally) -> Verdict {
        let source = match (self.source, self.is_stream) {
            (Kind::Postgres, true) => Logged::Postgres.db(),
            (Kind::MariaDb, true) => Logged::MariaDb.db(),
            (kind, _) => Db::new(kind),
        };
        let target = match self.target == self.source {
            true => source.sibling(),
            false => Db::new(self.target),
        };
        source.execute(&self.schema.join(";\n"));
        let job = match self.is_stream {
            true => Job::stream(&source, &target, &self.spec()),
            false => Job::sync(&source, &target, &self.spec()),
        };
        let mut is_exact = !self.keeps_rows && !self.is_filtered && !self.servers_differ();
        for statements in &self.rounds[..ROUNDS] {
            for statement in statements {
                accepts(&source, statement);
            }
            let run = job.run();
            succeeded("run", &run)?;
            is_exact &= !run.output().contains("copied");
            self.compare(&source, &target)?;
        }
        for statement in self.rounds[ROUNDS].iter().filter(|_| is_exact) {
            *tally.entry("statements tried on both sides").or_default() += 1;
            if accepts(&source, statement) != accepts(&target, statement) {
                return fault("only one side accepts a statement", statement);
            }
        }
        self.compare(&source, &target)
    }

    fn seed(&self) -> u64 {
        self.seed
    }

    fn features(&self) -> &[String] {
        &self.features
    }

    fn title(&self) -> String {
        format!("seed {}, {:?} to {:?}", self.seed, self.source, self.target)
    }
}

fn accepts(db: &Db, statement: &str) -> bool {
    let enforcing = match db.kind {
        Kind::Sqlite => "PRAGMA foreign_keys = ON;",
        _ => "",
    };
    db.try_execute(&format!("{enforcing}{statement}")).is_ok()
}

impl Case {
    fn draw_schema(&mut self, dice: &Dice) {
        let mut later = Vec::new();
        for table in self.tables {
            let has = |feature: &str, percent| dice.chance(&format!("{table}.{feature}"), percent);
            let default = if has("default", 50) { "DEFAULT 1" } else { "" };
            let mut parts = vec![format!(
                "id {{int}} PRIMARY KEY, code {{int}}, grp {{int}} {default} NOT NULL, link {{int}}"
            )];
            parts.extend(has("check", 40).then(|| "CHECK (code <> grp OR code IN (1, 2))".into()));
            parts.extend(has("pair", 25).then(|| "UNIQUE (grp, link)".into()));
            if has("reference", 75) {
                let key = self.reference(dice, table);
                match self.source {
                    Kind::Sqlite => parts.push(key),
                    _ => later.push(format!("ALTER TABLE {table} ADD {key}")),
                }
            }
            let create = format!("CREATE TABLE {table} ({})", parts.join(", "));
            self.schema.push(create);
            let unique = if has("unique", 60) { "UNIQUE" } else { "" };
            let index = format!("CREATE {unique} INDEX {table}_code ON {table} (code)");
            self.schema.push(index);
            self.schema.extend(match (self.source, self.is_stream) {
                (Kind::Postgres, true) => {
                    Some(format!("ALTER TABLE {table} REPLICA IDENTITY FULL"))
                }
                (Kind::Oracle, true) => Some(format!(
                    "ALTER TABLE {table} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"
                )),
                _ => None,
            });
        }
        self.schema.extend(later);
    }

    /// InnoDB alone refuses to delete a row that refers to itself.
    fn servers_differ(&self) -> bool {
        let refers_to_itself = |table: &&str| {
            let [own, parent] = ["TABLE", "REFERENCES"].map(|word| format!("{word} {table} "));
            let mut statements = self.schema.iter();
            statements.any(|sql| sql.contains(&own) && sql.contains(&parent))
        };
        (self.source == Kind::MariaDb) != (self.target == Kind::MariaDb)
            && self.tables.iter().any(refers_to_itself)
    }

    fn reference(&self, dice: &Dice, table: &str) -> String {
        let parent = dice.any(&format!("{table}.parent"), self.tables);
        // A binlog does not show what a cascade changes.
        let weight = if self.is_stream && self.source == Kind::MariaDb {
            0
        } else {
            25
        };
        let actions = [
            ("", 50),
            ("ON DELETE CASCADE", weight),
            ("ON DELETE SET NULL", weight),
        ];
        let action = dice.pick(&format!("{table}.action"), &actions);
        format!("FOREIGN KEY (link) REFERENCES {parent} (id) {action}")
    }

    fn statement(&self, dice: &Dice, label: &str, only_adds: bool) -> String {
        let table = dice.any(&format!("{label}.table"), self.tables);
        let [id, code, grp, link] = ["id", "code", "grp", "link"]
            .map(|it| dice.number(&format!("{label}.{it}"), VALUES) + 1);
        let row = format!("WHERE id = {id}");
        match dice.number(&format!("{label}.verb"), if only_adds { 4 } else { 9 }) {
            0 => format!("INSERT INTO {table} (id, code) VALUES ({id}, {code})"),
            1 => format!("INSERT INTO {table} VALUES ({id}, {code}, {grp}, NULL)"),
            2 => format!("INSERT INTO {table} VALUES ({id}, NULL, {grp}, {link})"),
            3 => format!("UPDATE {table} SET link = {link} {row}"),
            4 => format!("UPDATE {table} SET code = {code} {row}"),
            5 => format!("UPDATE {table} SET code = NULL, link = NULL, grp = {grp} {row}"),
            6 => format!("UPDATE {table} SET id = {link} {row}"),
            _ => format!("DELETE FROM {table} {row}"),
        }
    }

    fn spec(&self) -> String {
        let options = match (self.is_stream, self.keeps_rows) {
            (true, true) => ", operations: [Insert, Update]",
            (false, false) if self.overwrites => ", writeMode: Overwrite",
            (false, false) => ", deletes: {compareKeysEvery: 0s}",
            _ => "",
        };
        let mut spec = "copySchema: true\nmaxDeletePercent: 100\n".to_owned();
        spec.extend((!self.is_stream).then_some("schedule: '@daily'\n"));
        spec += &format!("tables:\n- {{source: 't_*'{options}}}");
        if self.is_filtered {
            spec += &format!("\n- {{source: t_a, filter: '{FILTER}'{options}}}");
        }
        spec
    }

    fn compare(&self, source: &Db, target: &Db) -> Verdict {
        for table in self.tables {
            let is_filtered = self.is_filtered && *table == TABLES[0];
            let predicate = if is_filtered { FILTER } else { "1 = 1" };
            let wanted = source.rows(&format!(
                "SELECT * FROM {table} WHERE {predicate} ORDER BY id"
            ));
            let mut found = target.rows(&format!("SELECT * FROM {table} ORDER BY id"));
            found.retain(|row| !self.keeps_rows || wanted.contains(row));
            if found != wanted {
                let detail = format!("{table} has {found:?}, and should have {wanted:?}");
                return fault("a table differs from its source", detail);
            }
        }
        Ok(())
    }
}

impl Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "{}\n{};\n{}",
            self.title(),
            self.schema.join(";\n"),
            self.spec()
        )?;
        for statements in &self.rounds {
            writeln!(out, "{};\n-- run", statements.join(";\n"))?;
        }
        Ok(())
    }
}
