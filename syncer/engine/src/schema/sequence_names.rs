//! Finds each sequence a copy of its own in the target, and the same one in every run.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::db::TableName;
use redoflow_core::{Result, names};

use super::naming;
use super::pairing::Pairing;
use super::record::{Claim, Record};
use super::translator::Languages;
use crate::plan::{Notes, Planner};

pub(super) struct SequenceNames<'a> {
    record: &'a Record,
    languages: Languages<'a>,
    /// The source database's identity, and the resource. Either one shows a copy to be ours.
    readers: [String; 2],
    /// Those in the schemas of the copies.
    present: BTreeSet<TableName>,
    /// What the record lacks: each copy's origins.
    claims: BTreeMap<TableName, [String; 2]>,
}

/// A source's sequence that needs a copy.
pub(super) struct Wanted<'a> {
    pub original: &'a TableName,
    pub preferred: TableName,
    /// It serves one column, so a sequence that a person has made cannot be meant for it.
    pub is_owned: bool,
}

impl<'a> SequenceNames<'a> {
    pub async fn read(
        planner: &Planner<'_>,
        pairings: &[Pairing],
        record: &'a Record,
        languages: Languages<'a>,
    ) -> Result<Self> {
        let schemas = BTreeSet::from_iter(pairings.iter().map(|it| &it.target.name.schema));
        let mut present = BTreeSet::new();
        let mut session = planner.target.get().await?;
        for schema in schemas {
            let sequences = languages.target.sequences(&mut *session, schema).await?;
            present.extend(sequences.into_iter().map(|sequence| sequence.name));
        }
        session.release();
        let database = planner.source.server().identity.clone();
        Ok(SequenceNames {
            record,
            languages,
            readers: [database, planner.writer.clone()],
            present,
            claims: BTreeMap::new(),
        })
    }

    pub fn exists(&self, copy: &TableName) -> bool {
        self.present.contains(copy)
    }

    pub fn choose(&mut self, wanted: Wanted<'_>, notes: &mut Notes) -> TableName {
        let Wanted {
            original,
            preferred,
            is_owned,
        } = wanted;
        let origin = |reader: &String| names::digest([reader, &original.schema, &original.name]);
        let origins = self.readers.each_ref().map(origin);
        let schema = self.languages.name(&original.schema);
        let digest = &origins[1][..naming::DIGEST_LENGTH];
        let digest = self.languages.target.usual_name(digest);
        let name = &preferred.name;
        let candidates = [
            name.clone(),
            format!("{schema}_{name}"),
            format!("{name}_{digest}"),
        ];
        let candidates = candidates.map(|name| {
            let name = naming::shortened(&name, self.languages.target);
            TableName::new(&preferred.schema, name)
        });
        let is_its_copy = |copy: &&TableName| {
            let claimed = self.origins_of(copy);
            claimed.is_some_and(|claimed| claimed.iter().any(|it| origins.contains(it)))
        };
        let is_free =
            |copy: &&TableName| self.origins_of(copy).is_none() && !(is_owned && self.exists(copy));
        let known = candidates.iter().find(is_its_copy);
        let free = candidates.iter().find(is_free);
        let chosen = known.or(free).unwrap_or(&candidates[2]).clone();
        if known.is_none() {
            self.claims.insert(chosen.clone(), origins);
        }
        if chosen != preferred {
            let remark = "copied under another name, since another sequence has its own";
            notes.add(remark, format!("sequence {original} (as {chosen})"));
        }
        chosen
    }

    pub fn into_claims(self) -> Vec<Claim> {
        let claim = |(sequence, origins)| Claim { sequence, origins };
        self.claims.into_iter().map(claim).collect()
    }

    fn origins_of(&self, copy: &TableName) -> Option<&[String; 2]> {
        self.claims.get(copy).or(self.record.origins_of(copy))
    }
}
