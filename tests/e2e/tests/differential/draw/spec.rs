//! The first version of the spec.

use super::{Frame, Theme};
use crate::case::{OWN_REGION, System, Table};
use crate::dice::weight_if;
use crate::spec::{Entry, Lookback, Mode, Options, Reading, Selection, Spec, Wording};
use crate::types::{BIGINT, INT};

impl Frame<'_> {
    pub(super) fn spec(&self, tables: &[Table]) -> Spec {
        let dice = self.dice;
        let patterned = self.theme != Theme::Merged && dice.chance("pattern", 35);
        let mut entries = Vec::new();
        for (index, table) in tables.iter().enumerate() {
            if !patterned || dice.chance(&format!("{}.named", table.name), 40) {
                entries.push(self.entry(index, table, patterned));
            }
        }
        let can_collide = self.source == System::Postgres && patterned && entries.is_empty();
        Spec {
            name: "first".into(),
            pattern: patterned.then(|| self.options("pattern")),
            entries,
            second_schema: can_collide && dice.chance("second-schema", 12),
            lookback: dice.pick(
                "lookback",
                &[
                    (Lookback::Zero, 60),
                    (Lookback::Default, 18),
                    (Lookback::Hour, 22),
                ],
            ),
            tracks_commits: !dice.chance("lookback-only", 15),
            error_limit: [None, Some(50), Some(1)]
                [dice.pick("error-limit", &[(0, 40), (1, 50), (2, 10)])],
            scheduled: self.theme == Theme::Keyless || dice.chance("scheduled", 10),
            batch_size: dice.chance("small-batches", 30).then_some(2),
            parallelism: dice.pick("parallelism", &[(1, 80), (3, 20)]),
            wording: self.wording("wording"),
        }
    }

    pub(super) fn wording(&self, label: &str) -> Wording {
        let has = |feature: &str, percent| self.dice.chance(&format!("{label}.{feature}"), percent);
        let wider = BIGINT.declared_in(self.target);
        Wording {
            overrides: has("override-columns", 50),
            first_of: has("first-of", 30),
            type_mapping: has("type-mappings", 15).then_some([INT.declared_in(self.source), wider]),
            group_type: has("column-type", 15).then_some(wider),
        }
    }

    fn entry(&self, index: usize, table: &Table, patterned: bool) -> Entry {
        let name = &table.name;
        let mut options = self.options(name);
        // Such an entry is drawn to be refused. With a query it would run, and rightly add its rows
        // each time.
        let is_endless =
            self.theme == Theme::Keyless && options.mode == Mode::Insert && !options.watermark;
        let indirect = !patterned && self.theme != Theme::Inherited;
        let readings = [
            (Reading::Table, 76),
            (Reading::View, weight_if(indirect, 12)),
            (Reading::Query, weight_if(indirect && !is_endless, 12)),
        ];
        let can_rename = matches!(self.theme, Theme::Independent | Theme::Keyless);
        let mut target = name.clone();
        if self.theme == Theme::Merged {
            target = "merged".into();
            options.scope = self.dice.chance("scopes", 75).then_some(index..=index);
        } else if can_rename && self.dice.chance(&format!("{name}.other-target"), 15) {
            target = format!("copy_of_{name}");
        }
        let can_mask = !options.excludes_secret && self.theme != Theme::Merged;
        let masks_secret = can_mask && self.dice.chance(&format!("{name}.expression"), 12);
        Entry {
            table: index,
            reading: self.dice.pick(&format!("{name}.reading"), &readings),
            target,
            masks_secret,
            options,
        }
    }

    fn options(&self, entry: &str) -> Options {
        let dice = self.dice;
        let label = |feature: &str| format!("{entry}.{feature}");
        // Tables that depend on each other are mostly written in one mode, and lose their rows by
        // one rule.
        let independent = matches!(self.theme, Theme::Independent | Theme::Keyless);
        let mixed = self.theme == Theme::Related && dice.chance("mixed-modes", 25);
        let shared_label = |feature: &str| {
            if independent || mixed {
                label(feature)
            } else {
                format!("all.{feature}")
            }
        };

        let mode = dice.pick(&shared_label("mode"), &self.modes());
        let appends = self.theme == Theme::Keyless && mode == Mode::Insert;
        let deleting = mode == Mode::Upsert && self.theme != Theme::Keyless;
        let compares_keys = deleting && dice.chance(&shared_label("compare-keys"), 45);
        let soft_deletes = deleting && dice.chance(&shared_label("soft-deletes"), 20);
        let plain_upsert = deleting && self.theme == Theme::Independent;
        let marks_deleted = plain_upsert
            && (compares_keys || soft_deletes)
            && dice.chance(&label("mark-deleted"), 25);
        let watermark = if appends {
            !dice.chance(&label("no-watermark"), 5)
        } else {
            mode != Mode::Overwrite && dice.chance(&label("watermark"), 65)
        };
        let selections = [
            (Selection::All, 76),
            (Selection::Where, 12),
            (Selection::Filter, 12),
        ];
        let can_select = watermark || !appends;
        let can_scope = independent && (compares_keys || mode == Mode::Overwrite);
        Options {
            mode,
            watermark,
            selection: if can_select {
                dice.pick(&label("selection"), &selections)
            } else {
                Selection::All
            },
            excludes_secret: self.theme != Theme::Merged
                && dice.chance(&label("exclude-secret"), 25),
            updates_only_amount: plain_upsert
                && !marks_deleted
                && dice.chance(&label("update-columns"), 8),
            compares_keys,
            soft_deletes,
            marks_deleted,
            scope: (can_scope && dice.chance(&label("scope"), 35)).then_some(0..=OWN_REGION - 1),
            post_sql: dice.chance(&label("post-sql"), 12),
        }
    }

    fn modes(&self) -> Vec<(Mode, usize)> {
        match self.theme {
            Theme::Keyless => vec![(Mode::Insert, 82), (Mode::Overwrite, 15), (Mode::Upsert, 3)],
            Theme::Independent => {
                vec![
                    (Mode::Upsert, 66),
                    (Mode::Insert, 12),
                    (Mode::Update, 7),
                    (Mode::Overwrite, 15),
                ]
            }
            _ => vec![(Mode::Upsert, 76), (Mode::Insert, 8), (Mode::Overwrite, 16)],
        }
    }
}
