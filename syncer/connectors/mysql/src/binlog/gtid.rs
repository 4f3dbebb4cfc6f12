//! The names of transactions, and sets of them, as either server spells them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Range;

use redoflow_core::{Result, error};
use redoflow_crds::state::stream::Scn;

/// The server that first committed a transaction, and the tag that its session chose.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub uuid: [u8; 16],
    pub tag: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Gtid {
    MySql(Origin, u64),
    MariaDb(u32, Step),
}

/// A place in one of MariaDB's domains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub server: u32,
    pub sequence: u64,
}

/// Only one of its halves is in use. The empty set is the same for both servers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GtidSet {
    /// In order, and with a gap between any two ranges.
    origins: BTreeMap<Origin, Vec<Range<u64>>>,
    /// The last step of each domain stands for all before it.
    domains: BTreeMap<u32, Step>,
}

impl Gtid {
    pub fn parse(text: &str) -> Option<Gtid> {
        if let Some((origin, number)) = text.rsplit_once(':') {
            let (uuid, tag) = origin.split_once(':').unwrap_or((origin, ""));
            let origin = Origin {
                uuid: parse_uuid(uuid)?,
                tag: tag.to_owned(),
            };
            return Some(Gtid::MySql(origin, number.parse().ok()?));
        }
        let (domain, step) = text.split_once('-')?;
        let (server, sequence) = step.split_once('-')?;
        let step = Step {
            server: server.parse().ok()?,
            sequence: sequence.parse().ok()?,
        };
        Some(Gtid::MariaDb(domain.parse().ok()?, step))
    }
}

impl GtidSet {
    pub fn parse(text: &str) -> Result<GtidSet> {
        let mut set = GtidSet::default();
        let mut parts = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        let is_read = parts.all(|part| set.read_part(part).is_some());
        let is_of_one_kind = set.origins.is_empty() || set.domains.is_empty();
        (is_read && is_of_one_kind).then_some(set).ok_or_else(|| {
            error!(
                InvalidSpec,
                "{text:?} is no GTID set; give MySQL's @@gtid_executed, as in UUID:1-38, or \
                 MariaDB's @@gtid_binlog_pos, as in 0-1-38"
            )
        })
    }

    fn read_part(&mut self, part: &str) -> Option<()> {
        let Some((uuid, rest)) = part.split_once(':') else {
            self.add(&Gtid::parse(part)?);
            return Some(());
        };
        let mut origin = Origin {
            uuid: parse_uuid(uuid)?,
            tag: String::new(),
        };
        for item in rest.split(':').map(str::trim) {
            if item.starts_with(|first: char| first.is_ascii_digit()) {
                let (first, last) = item.split_once('-').unwrap_or((item, item));
                let number = |text: &str| text.parse::<i64>().ok()?.try_into().ok();
                let range: Range<u64> = number(first)?..number(last)? + 1;
                if range.start == 0 || range.is_empty() {
                    return None;
                }
                self.add_range(&origin, range);
            } else {
                let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
                if !(1..=32).contains(&item.len()) || !item.bytes().all(is_plain) {
                    return None;
                }
                origin.tag = item.to_ascii_lowercase();
            }
        }
        Some(())
    }

    pub fn add(&mut self, gtid: &Gtid) {
        match gtid {
            Gtid::MySql(origin, number) => self.add_range(origin, *number..number + 1),
            Gtid::MariaDb(domain, step) => _ = self.domains.insert(*domain, *step),
        }
    }

    fn add_range(&mut self, origin: &Origin, mut new: Range<u64>) {
        let ranges = self.origins.entry(origin.clone()).or_default();
        let first = ranges.partition_point(|range| range.end < new.start);
        let after = ranges.partition_point(|range| range.start <= new.end);
        if first < after {
            new = new.start.min(ranges[first].start)..new.end.max(ranges[after - 1].end);
        }
        ranges.splice(first..after, [new]);
    }

    pub fn has(&self, gtid: &Gtid) -> bool {
        match gtid {
            Gtid::MySql(origin, number) => self.has_range(origin, &(*number..number + 1)),
            Gtid::MariaDb(domain, step) => self
                .last_step(*domain)
                .is_some_and(|last| last.sequence >= step.sequence),
        }
    }

    fn has_range(&self, origin: &Origin, wanted: &Range<u64>) -> bool {
        self.origins.get(origin).is_some_and(|ranges| {
            let next = ranges.get(ranges.partition_point(|range| range.end < wanted.end));
            next.is_some_and(|range| range.start <= wanted.start)
        })
    }

    pub fn has_all(&self, other: &GtidSet) -> bool {
        let mut origins = other.origins.iter();
        origins.all(|(origin, ranges)| ranges.iter().all(|it| self.has_range(origin, it)))
            && other.last_steps().all(|gtid| self.has(&gtid))
    }

    pub fn last_step(&self, domain: u32) -> Option<Step> {
        self.domains.get(&domain).copied()
    }

    pub fn last_steps(&self) -> impl Iterator<Item = Gtid> {
        let domains = self.domains.iter();
        domains.map(|(domain, step)| Gtid::MariaDb(*domain, *step))
    }

    /// It rises with each transaction that is added.
    pub fn scn(&self) -> Scn {
        let sizes = self.origins.values().flatten().map(|it| it.end - it.start);
        let sequences = self.domains.values().map(|step| step.sequence);
        Scn::new(sizes.chain(sequences).fold(0, u64::saturating_add))
    }

    /// As MySQL's request for its log takes it. Servers before 8.3 know only the form without tags.
    pub fn encode(&self) -> Vec<u8> {
        const TAGGED: u64 = 1 << 56 | 1;
        let has_tags = self.origins.keys().any(|origin| !origin.tag.is_empty());
        let count = self.origins.len() as u64;
        let head = if has_tags { count << 8 | TAGGED } else { count };
        let mut bytes = head.to_le_bytes().to_vec();
        for (origin, ranges) in &self.origins {
            bytes.extend(origin.uuid);
            if has_tags {
                bytes.push((origin.tag.len() as u8) << 1);
                bytes.extend(origin.tag.as_bytes());
            }
            bytes.extend((ranges.len() as u64).to_le_bytes());
            let bounds = ranges.iter().flat_map(|range| [range.start, range.end]);
            bytes.extend(bounds.flat_map(u64::to_le_bytes));
        }
        bytes
    }
}

fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    hex::decode(text.replace('-', "")).ok()?.try_into().ok()
}

pub struct Uuid<'a>(pub &'a [u8; 16]);

impl Display for Uuid<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 32];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        let digits = str::from_utf8(&digits).map_err(|_| fmt::Error)?;
        for group in [0..8, 8..12, 12..16, 16..20] {
            out.write_str(&digits[group])?;
            out.write_str("-")?;
        }
        out.write_str(&digits[20..])
    }
}

impl Display for Gtid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Gtid::MySql(Origin { uuid, tag }, number) => {
                let colon = if tag.is_empty() { "" } else { ":" };
                write!(out, "{}{colon}{tag}:{number}", Uuid(uuid))
            }
            Gtid::MariaDb(domain, Step { server, sequence }) => {
                write!(out, "{domain}-{server}-{sequence}")
            }
        }
    }
}

impl Display for GtidSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last = None;
        for (Origin { uuid, tag }, ranges) in &self.origins {
            match last.replace(uuid) {
                None => write!(out, "{}", Uuid(uuid))?,
                Some(last) if last != uuid => write!(out, ",{}", Uuid(uuid))?,
                Some(_) => {}
            }
            if !tag.is_empty() {
                write!(out, ":{tag}")?;
            }
            for range in ranges {
                write!(out, ":{}", range.start)?;
                if range.end > range.start + 1 {
                    write!(out, "-{}", range.end - 1)?;
                }
            }
        }
        for (index, gtid) in self.last_steps().enumerate() {
            write!(out, "{}{gtid}", if index == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn set(text: &str) -> GtidSet {
        GtidSet::parse(&text.replace('A', A)).unwrap()
    }

    #[test]
    fn a_gap_stays_open_until_its_transaction_comes() {
        let mut ours = set("A:1-3:5,\nA:tg:1");
        assert_eq!(ours.to_string(), format!("{A}:1-3:5:tg:1"));
        assert!(!ours.has_all(&set("A:3-5")) && ours.has_all(&set("A:2:5:tg:1")));
        ours.add(&Gtid::parse(&format!("{A}:4")).unwrap());
        assert_eq!(ours, set("A:1-5:tg:1"));
        assert_eq!(ours.scn(), Scn::new(6));
    }

    #[test]
    fn domains_add_up() {
        let ours = set("7-2-5,0-1-30");
        assert_eq!(ours.to_string(), "0-1-30,7-2-5");
        assert_eq!(ours.scn(), Scn::new(35));
        assert!(ours.has_all(&set("0-9-30")) && !ours.has_all(&set("1-1-1")));
    }

    #[test]
    fn other_text_is_refused() {
        for text in [
            "4711",
            "0/16B3748",
            "A:0",
            "A:5-3",
            "A:",
            "A:1,0-1-2",
            "0-1-2'",
        ] {
            assert!(GtidSet::parse(&text.replace('A', A)).is_err(), "{text}");
        }
    }
}
