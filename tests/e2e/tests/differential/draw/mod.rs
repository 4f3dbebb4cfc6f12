//! Draws a case from a seed: the source's tables, a spec, the target's tables, and then a history.

mod changes;
mod events;
mod history;
mod reference;
mod schema;
mod spec;

use std::collections::BTreeMap;

use self::history::History;
use crate::case::{Case, System, World};
use crate::dice::{Dice, weight_if};
use crate::types::{self, Type};

/// How a case's tables relate to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Theme {
    Independent,
    Keyless,
    /// Foreign keys join them.
    Related,
    /// Two tables go into one.
    Merged,
    /// The second table inherits from the first.
    Inherited,
}

/// What the watermark column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Clock {
    Number,
    PastTime,
    PastInstant,
    /// A time of the last few minutes, in UTC whatever the server's zone.
    RecentTime,
}

impl Clock {
    fn ty(self) -> Type {
        match self {
            Clock::Number => types::BIGINT,
            Clock::PastTime | Clock::RecentTime => types::TIMESTAMP,
            Clock::PastInstant => types::INSTANT,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Key {
    Number,
    Text,
    MacAddress,
}

/// The choices on which all later ones depend.
struct Frame<'a> {
    dice: &'a Dice,
    source: System,
    target: System,
    theme: Theme,
    clock: Clock,
    key: Key,
}

/// With `allowed`, the case has no features but those. Twenty seeds in a row cover every pair of
/// systems.
pub fn case(seed: u64, allowed: Option<&[String]>) -> Case {
    let dice = Dice::new(seed, allowed);
    let source = System::SOURCES[(seed % 4) as usize];
    let target = System::ALL[(seed % 5) as usize];
    let frame = Frame::draw(&dice, source, target);

    let tables = frame.source_tables();
    let spec = frame.spec(&tables);
    let targets = frame.target_tables(&tables, &spec);
    let world = World {
        source,
        target,
        tables,
        targets,
        spec,
        commit_pending: false,
    };
    let source_columns = world.tables.iter().flat_map(|table| &table.columns);
    let mut families: BTreeMap<_, _> = source_columns
        .map(|it| (it.name.to_lowercase(), it.ty.family))
        .collect();
    families.insert(events::ADDED_COLUMN.into(), types::INT.family);

    let undoes = crate::undo::is_possible(&world) && dice.chance("undo", 30);
    let steps = History::draw(&frame, world);
    let zoned = dice.chance("zones", 35);
    Case {
        seed,
        features: dice.into_features(),
        source,
        target,
        zoned,
        undoes,
        families,
        steps,
    }
}

impl Frame<'_> {
    fn draw(dice: &Dice, source: System, target: System) -> Frame<'_> {
        let themes = [
            (Theme::Independent, 45),
            (Theme::Keyless, 18),
            (Theme::Related, weight_if(target != System::Doris, 32)),
            (Theme::Merged, 8),
            (Theme::Inherited, weight_if(source == System::Postgres, 12)),
        ];
        let theme = dice.pick("theme", &themes);
        let clocks = [
            (Clock::Number, 45),
            (Clock::PastTime, 25),
            (Clock::PastInstant, 15),
            (Clock::RecentTime, 15),
        ];
        let keys = [
            (Key::Number, 65),
            (Key::Text, weight_if(theme == Theme::Independent, 35)),
            (
                Key::MacAddress,
                weight_if(
                    theme == Theme::Independent && target == System::Postgres,
                    15,
                ),
            ),
        ];
        Frame {
            dice,
            source,
            target,
            theme,
            clock: dice.pick("clock", &clocks),
            key: dice.pick("key", &keys),
        }
    }
}
