//! The times at which a SyncJob is due.

use std::cmp::Ordering;

use croner::parser::CronParser;
use croner::{
    CivilDate, CivilDateTime, CivilTime, Cron, CronDateTime, CronError, Resolution, Weekday,
};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp, Zoned};

use crate::SyncJobSpec;

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    /// `None` for a SyncJob that has none.
    pub fn of(spec: &SyncJobSpec) -> Result<Option<Schedule>, String> {
        let Some(text) = &spec.schedule else {
            return Ok(None);
        };
        // Kubernetes reads `5/10` as `5-59/10`.
        let cron = CronParser::builder()
            .sloppy_ranges(true)
            .build()
            .parse(text)
            .map_err(|_| {
                format!(
                    "`{text}` is no schedule; give the minute (0-59), hour (0-23), day (1-31), \
                     month (1-12) and weekday (0-6), as in \"30 2 * * *\""
                )
            })?;
        Ok(Some(Schedule {
            cron,
            zone: spec.time_zone().map_err(|cause| cause.to_string())?,
        }))
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron
            .find_next_occurrence(&self.local(time)?, false)
            .ok()
            .map(|found| found.0.timestamp())
    }

    pub fn last_at_or_before(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron
            .find_previous_occurrence(&self.local(time)?, true)
            .ok()
            .map(|found| found.0.timestamp())
    }

    fn local(&self, time: Timestamp) -> Option<Local> {
        Some(Local(
            Timestamp::from_second(time.as_second())
                .ok()?
                .to_zoned(self.zone.clone()),
        ))
    }
}

/// croner's own adapter is for a later jiff than the one that k8s-openapi exports.
#[derive(Clone)]
struct Local(Zoned);

impl CronDateTime for Local {
    fn to_civil(&self) -> CivilDateTime {
        let time = &self.0;
        CivilDateTime::new(
            CivilDate::from_parts_unchecked(
                time.year().into(),
                time.month() as u32,
                time.day() as u32,
            ),
            CivilTime::from_parts_unchecked(
                time.hour() as u32,
                time.minute() as u32,
                time.second() as u32,
            ),
        )
    }

    fn civil_weekday(&self) -> Weekday {
        Weekday::from_days_from_sunday(self.0.weekday().to_sunday_zero_offset() as u32)
    }

    fn resolve_civil(&self, at: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let date = jiff::civil::Date::new(at.year() as i16, at.month() as i8, at.day() as i8);
        let time = date.map_err(|_| CronError::InvalidDate)?.at(
            at.hour() as i8,
            at.minute() as i8,
            at.second() as i8,
            0,
        );
        let candidates = self.0.time_zone().to_ambiguous_zoned(time);
        match (
            candidates.offset(),
            candidates.clone().earlier(),
            candidates.later(),
        ) {
            (AmbiguousOffset::Gap { .. }, ..) => Ok(Resolution::Gap),
            (AmbiguousOffset::Fold { .. }, Ok(first), Ok(second)) => {
                Ok(Resolution::Ambiguous(Local(first), Local(second)))
            }
            (_, only, _) => only
                .map(|only| Resolution::Single(Local(only)))
                .map_err(|_| CronError::InvalidDate),
        }
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        self.0
            .checked_add(SignedDuration::from_secs(seconds))
            .ok()
            .map(Local)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}
