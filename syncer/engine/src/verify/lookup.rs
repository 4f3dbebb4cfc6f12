//! Reads a few rows of both sides again by their keys, where that is sure to find them.

use redoflow_core::Result;
use redoflow_core::data::Batch;

use super::comparison::{Comparison, Scans};
use super::finding::Findings;
use crate::copy::lookups;

/// Past this many, another scan is about as quick.
const MOST_KEYS: u64 = 10_000;

/// `None` if only a scan of everything will do.
pub(super) fn scans(comparison: &Comparison, findings: &mut Findings) -> Result<Option<Scans>> {
    let target_plan = &comparison.target_plan;
    let key = &comparison.by_key.columns;
    if key.is_empty() || findings.tally().total() > MOST_KEYS {
        return Ok(None);
    }
    // Under a loose collation the two sides may spell one key differently, so both spellings are
    // asked for.
    let mut keys = Batch::new();
    let mut all_known = true;
    findings.each(|finding| {
        all_known &= finding.obstacle.is_none();
        let is_respelt = finding
            .columns
            .iter()
            .any(|column| target_plan.write.key.contains(column));
        for row in finding
            .source
            .into_iter()
            .chain(finding.target)
            .take(1 + usize::from(is_respelt))
        {
            keys.push_values(target_plan.write.key.iter().map(|&index| row.get(index)));
        }
        Ok(())
    })?;
    let build = || {
        let target = lookups(
            comparison.target.dialect().sql()?,
            &comparison.target_scan(),
            key,
            key,
            &keys,
        )?;
        let mut scans = Scans {
            source: Vec::new(),
            target,
            are_lookups: true,
        };
        for (index, mapping) in target_plan.mappings.iter().enumerate() {
            let columns = mapping.key_sources.as_ref()?;
            let leads = |name: &String| columns.iter().any(|column| column.name == *name);
            let is_indexed = mapping
                .table
                .indexes
                .iter()
                .any(|index| index.columns.first().is_some_and(leads));
            let found = lookups(
                comparison.source.dialect(),
                &comparison.source_scan(index),
                key,
                columns,
                &keys,
            )?;
            if found.len() > 1 && !is_indexed {
                return None;
            }
            scans
                .source
                .extend(found.into_iter().map(|scan| (index, scan)));
        }
        Some(scans)
    };
    Ok(all_known.then(build).flatten())
}
