//! Draws the tables on both sides, and the spec.

use redoflow_e2e::Flavor;

use crate::case::{BYSTANDER, Column, Guard, Layout, Reference, System, Target, Unique};
use crate::dice::{Dice, weight_if};
use crate::stream::origin::Origin;
use crate::stream::schema::{Deleted, Enforcement, Entries, Mirror, Organization, Schema, Table};
use crate::types::{CASELESS_ORACLE_TEXT, CASELESS_TEXT, INT, NARROW_TEXT, PAYLOADS, TEXT};

const NAMES: [&str; 3] = ["t_a", "t_b", "t_c"];
/// The name of the payload type that is a CLOB in Oracle.
const LOB: &str = "longtext";

/// How a case's tables relate to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Theme {
    Independent,
    /// The target's foreign keys join them.
    Related,
    /// Two tables go into one.
    Merged,
}

struct Frame<'a> {
    dice: &'a Dice,
    source: Origin,
    target: System,
    theme: Theme,
    has_text_keys: bool,
}

pub fn draw(dice: &Dice, source: Origin, target: System, flavor: Flavor) -> Schema {
    let is_sql = target != System::Doris;
    let theme = dice.pick(
        "theme",
        &[
            (Theme::Independent, 50),
            (Theme::Related, weight_if(is_sql, 40)),
            (Theme::Merged, 15),
        ],
    );
    let has_text_keys = theme != Theme::Related && dice.chance("text-keys", 30);
    let frame = Frame {
        dice,
        source,
        target,
        theme,
        has_text_keys,
    };

    let tables = frame.tables();
    let mirrors = match theme {
        Theme::Merged => vec![frame.mirror("merged", vec![0, 1], &tables[0])],
        _ => tables
            .iter()
            .enumerate()
            .map(|(index, table)| frame.mirror(&table.name, vec![index], table))
            .collect(),
    };
    // A LOB that the redo lacks is found again by the source's key.
    let can_record = |table: &Table| {
        let loses_lob = table.enforcement == Enforcement::Never && table.has("body");
        is_sql && !(source == Origin::Oracle && loses_lob)
    };
    let is_recorded =
        |table: &Table| can_record(table) && dice.chance(&format!("{}.history", table.name), 30);
    let mut schema = Schema {
        source,
        target,
        flavor,
        has_text_keys,
        histories: (0..tables.len())
            .filter(|index| is_recorded(&tables[*index]))
            .collect(),
        bystander: frame.bystander(&mirrors[0]),
        tables,
        mirrors,
        has_pattern: theme != Theme::Merged && dice.chance("pattern", 30),
        error_limit: dice.pick("error-limit", &[(0, 55), (1, 20), (9, 25)]),
        sets_aside: dice.chance("set-aside", 30),
        maps_types: dice.chance("type-mappings", 15),
        overrides_columns: dice.chance("override-columns", 20),
        batch_size: dice
            .chance("small-batches", 25)
            .then(|| 1 + dice.number("batch-size", 3)),
    };
    if source == Origin::Postgres {
        draw_identities(dice, &mut schema);
    }
    schema
}

/// A table keeps the default replica identity, unless the manual asks for `FULL` or it is drawn.
fn draw_identities(dice: &Dice, schema: &mut Schema) {
    for mirror in &schema.mirrors {
        let is_shared = mirror.tables.len() > 1 || mirror.entries != Entries::One;
        let needs_old_row = |table: &usize| {
            schema.histories.contains(table)
                || schema.tables[*table].enforcement != Enforcement::Statement
        };
        let is_full = mirror.tables.iter().any(needs_old_row)
            || is_shared && mirror.filtered
            || mirror.deleted != Deleted::Removed && (mirror.filtered || schema.overrides_columns)
            || matches!(mirror.entries, Entries::SplitByGroup | Entries::Unlike)
            || dice.chance(&format!("{}.full-identity", mirror.name), 15);
        for &table in &mirror.tables {
            schema.tables[table].logs_only_key = !is_full;
        }
    }
}

/// A table with the columns that all have.
pub fn plain_table(name: &str, has_text_keys: bool) -> Table {
    let key = if has_text_keys { TEXT } else { INT };
    let columns = [
        ("id", key),
        ("tag", TEXT),
        ("grp", INT),
        ("code", TEXT),
        ("note", TEXT),
        ("extra", INT),
    ];
    Table {
        name: name.into(),
        columns: columns.map(|(name, ty)| Column::new(name, ty)).into(),
        enforcement: Enforcement::Statement,
        organization: Organization::Heap,
        references: Vec::new(),
        requires_extra: false,
        has_wide_note: false,
        obstacle: None,
        logs_only_key: false,
    }
}

impl Frame<'_> {
    fn tables(&self) -> Vec<Table> {
        if self.theme == Theme::Merged {
            let first = self.table(NAMES[0]);
            return vec![
                first.clone(),
                Table {
                    name: NAMES[1].into(),
                    ..first
                },
            ];
        }
        let more = if self.theme == Theme::Related { 45 } else { 20 };
        let count = self
            .dice
            .pick("tables", &[(1, 50), (2, more), (3, more / 3)]);
        let mut tables: Vec<_> = NAMES[..count].iter().map(|name| self.table(name)).collect();
        if self.theme == Theme::Related {
            self.relate(&mut tables);
        }
        tables
    }

    fn table(&self, name: &str) -> Table {
        let mut table = plain_table(name, self.has_text_keys);
        let enforcements = [
            // Only under such a key can PostgreSQL log less than the whole row.
            (
                Enforcement::Statement,
                if self.source == Origin::Postgres {
                    120
                } else {
                    60
                },
            ),
            (
                Enforcement::Commit,
                weight_if(!self.source.has_binlog(), 20),
            ),
            (Enforcement::Never, 20),
        ];
        table.enforcement = self
            .dice
            .pick(&format!("{name}.key-checked"), &enforcements);
        table.requires_extra = self.dice.chance(&format!("{name}.not-null"), 50);
        for ty in PAYLOADS
            .iter()
            .filter(|ty| self.source.has_type(**ty) && ty.exists_in(self.target))
        {
            if ty.name == LOB && self.dice.chance(&format!("{name}.lob"), 40) {
                table.columns.push(Column::new("body", *ty));
            } else if ty.name != LOB && self.dice.chance(&format!("{name}.{}", ty.name), 6) {
                table
                    .columns
                    .push(Column::new(&format!("v_{}", ty.name), *ty));
            }
        }
        let can_be_index = self.source == Origin::Oracle
            && table.enforcement == Enforcement::Statement
            && !table.has("body");
        let organizations = [
            (Organization::Heap, 70),
            (Organization::Partitioned, 15),
            (Organization::Index, weight_if(can_be_index, 20)),
        ];
        table.organization = self
            .dice
            .pick(&format!("{name}.organization"), &organizations);
        table
    }

    /// Each table may refer to any table, itself included, and so there are cycles of every length.
    fn relate(&self, tables: &mut [Table]) {
        let count = tables.len();
        for (child, table) in tables.iter_mut().enumerate() {
            for (parent, parent_name) in NAMES[..count].iter().enumerate() {
                let label = format!("{}.refers-to-{parent_name}", table.name);
                if !self.dice.chance(&label, if count == 1 { 90 } else { 45 }) {
                    continue;
                }
                let deferred = self.target != System::MariaDb
                    && self.dice.chance(&format!("{label}.deferred"), 20);
                // Oracle has no way to fill tables that need each other's rows in the same
                // statement.
                let can_require = self.target != System::Oracle || deferred || parent <= child;
                let required = can_require && self.dice.chance(&format!("{label}.required"), 25);
                let reference = Reference {
                    deferred,
                    ..Reference::draw(self.dice, &label, parent_name, required)
                };
                table.columns.push(Column::new(&reference.column, INT));
                table.references.push(reference);
            }
        }
    }

    fn mirror(&self, name: &str, tables: Vec<usize>, table: &Table) -> Mirror {
        let dice = self.dice;
        let is_related = self.theme == Theme::Related;
        let mut mirror = Mirror::plain(name, tables);
        mirror.filtered = dice.chance(&format!("{name}.filter"), 25);
        let kinds = [
            (Deleted::Removed, 75),
            (Deleted::Marked, weight_if(!is_related, 17)),
            (Deleted::Kept, weight_if(!is_related, 8)),
        ];
        mirror.deleted = dice.pick(&format!("{name}.deleted"), &kinds);
        if !(is_related
            || mirror.deleted == Deleted::Marked
            || dice.chance(&format!("{name}.prepared"), 65))
        {
            return self.with_entries(mirror);
        }
        let mut target = plain_target(name, table.columns.clone(), table.references.clone());
        // StarRocks takes no key that is not declared NOT NULL.
        target.key_is_unique_only =
            self.target == System::Doris || dice.chance(&format!("{name}.no-primary-key"), 8);
        mirror.scoped = !is_related && dice.chance(&format!("{name}.scope"), 15);
        // A deleted row that stays would keep its unique values, and one that is refused could
        // never be corrected.
        if mirror.deleted == Deleted::Removed {
            self.constrain(&mut target);
        }
        mirror.has_own_column = dice.chance(&format!("{name}.own-column"), 60);
        target
            .columns
            .extend(mirror.has_own_column.then(|| Column::new("own", TEXT)));
        target
            .columns
            .extend((mirror.deleted == Deleted::Marked).then(|| Column::new("removed", TEXT)));
        self.with_entries(Mirror {
            prepared: Some(target),
            ..mirror
        })
    }

    fn with_entries(&self, mirror: Mirror) -> Mirror {
        let is_merged = self.theme == Theme::Merged;
        // Entries with one scope would each remove the other's rows.
        let can_part = is_merged && !mirror.scoped;
        let can_split = self.theme != Theme::Related;
        let kinds = [
            (Entries::One, if is_merged { 35 } else { 150 }),
            (Entries::OneForEachTable, weight_if(can_part, 20)),
            (
                Entries::Unlike,
                weight_if(can_part && self.target != System::Doris, 35),
            ),
            (Entries::SplitByGroup, weight_if(can_split, 12)),
            (
                Entries::SplitByKey,
                weight_if(can_split && !self.has_text_keys, 18),
            ),
        ];
        let entries = self.dice.pick(&format!("{}.entries", mirror.name), &kinds);
        Mirror { entries, ..mirror }
    }

    fn constrain(&self, target: &mut Target) {
        let name = target.name.clone();
        let has = |feature: &str, percent| self.dice.chance(&format!("{name}.{feature}"), percent);
        let caseless = if self.target == System::Oracle {
            CASELESS_ORACLE_TEXT
        } else {
            CASELESS_TEXT
        };
        if self.has_text_keys && caseless.exists_in(self.target) && has("caseless-key", 60) {
            target.columns[0].ty = caseless;
        }
        if NARROW_TEXT.exists_in(self.target) && has("narrow-note", 35) {
            target
                .columns
                .iter_mut()
                .find(|column| column.name == "note")
                .unwrap()
                .ty = NARROW_TEXT;
        }
        if self.target == System::Doris {
            return;
        }
        if has("check", 40) {
            target.guard = Guard::Check;
        }
        if has("unique-code", 50) {
            let can_defer = matches!(self.target, System::Postgres | System::Oracle);
            let kinds = [
                (Unique::Nullable, 40),
                (Unique::Required, 45),
                (Unique::Deferred, weight_if(can_defer, 15)),
            ];
            target.unique_code = Some(self.dice.pick(&format!("{name}.unique"), &kinds));
        }
    }

    fn bystander(&self, first: &Mirror) -> Option<Target> {
        let can_refer = self.target != System::Doris
            && !self.has_text_keys
            && first.deleted == Deleted::Removed;
        if !(can_refer && first.prepared.is_some() && self.dice.chance(BYSTANDER, 30)) {
            return None;
        }
        let reference = Reference {
            column: "ref_a".into(),
            ..Reference::draw(self.dice, BYSTANDER, &first.name, false)
        };
        Some(plain_target(
            BYSTANDER,
            vec![Column::new("id", INT), Column::new("ref_a", INT)],
            vec![reference],
        ))
    }
}

fn plain_target(name: &str, columns: Vec<Column>, references: Vec<Reference>) -> Target {
    Target {
        name: name.into(),
        columns,
        key: &["id"],
        layout: Layout::Plain,
        references,
        key_is_unique_only: false,
        unique_code: None,
        guard: Guard::None,
    }
}
