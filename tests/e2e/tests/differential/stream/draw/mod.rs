//! Draws a stream's case from a seed: the tables and the spec, and then a history.

mod draft;
mod events;
mod history;
mod moves;
mod refusals;
mod schema;

use std::collections::BTreeMap;

use redoflow_e2e::Flavor;

use self::history::History;
use super::case::Case;
use super::origin::Origin;
use crate::case::System;
use crate::dice::Dice;
use crate::types::Family;

const TARGETS: [(System, Flavor); 6] = [
    (System::Postgres, Flavor::Doris),
    (System::MariaDb, Flavor::Doris),
    (System::Oracle, Flavor::Doris),
    (System::Sqlite, Flavor::Doris),
    (System::Doris, Flavor::Doris),
    (System::Doris, Flavor::StarRocks),
];

/// With `allowed`, the case has no features but those. Six seeds in a row cover every target, and
/// 24 every pair.
pub fn case(seed: u64, allowed: Option<&[String]>) -> Case {
    let dice = Dice::new(seed, allowed);
    let (target, flavor) = TARGETS[(seed % 6) as usize];
    let source = Origin::in_turn(seed / 6);
    let schema = schema::draw(&dice, source, target, flavor);

    let columns = schema
        .tables
        .iter()
        .flat_map(|table| &table.columns)
        .map(|it| (it.name.as_str(), it.ty.family));
    let later = [
        "renamed",
        "added",
        "change_scn",
        "change_lsn",
        "change_number",
        "change_seq",
    ]
    .map(|name| (name, Family::Number));
    let mut families = BTreeMap::new();
    for (name, family) in columns.chain(later) {
        families.insert(name.to_owned(), family);
        families.insert(format!("before_{name}"), family);
    }
    let spec = schema.yaml();
    let steps = History::draw(&dice, schema);
    let zoned = dice.chance("zones", 25);
    Case {
        seed,
        features: dice.into_features(),
        source,
        target,
        flavor,
        zoned,
        families,
        spec,
        steps,
    }
}
