//! Makes a new column number its rows as its source does, by an identity or from a sequence.

use redoflow_core::data::Column;
use redoflow_core::db::TableName;
use redoflow_core::db::schema::{Counter, Sequence};

use super::Creation;
use crate::schema::leftovers::GRANT;
use crate::schema::sequence_names::Wanted;
use crate::schema::translator::Translator;
use crate::schema::{Obstacle, naming};

const NO_COUNTER: &str = "the target cannot number such a column in that way";

impl Creation<'_, '_> {
    pub(super) fn add_counter(
        &mut self,
        original: &Counter,
        target: &Column,
    ) -> Result<(), Obstacle> {
        let Translator { pairing, languages } = self.translator;
        let sql = languages.target;
        self.follow(&original.sequence)?;
        let mut counter = Counter {
            column: target.name.clone(),
            sequence: self.copy_of(original),
            owns_sequence: original.owns_sequence,
        };
        self.allow_copied_values(&mut counter, &original.column);
        if self.may_be_identity(original)
            && sql.add_identity(&self.table, &counter, &mut self.additions)
        {
            return Ok(());
        }
        sql.next_value(&counter.sequence.name).ok_or(NO_COUNTER)?;
        if pairing.exists {
            return Ok(());
        }
        self.provide_sequence(&mut counter, &original.sequence.name);
        let draw = sql.next_value(&counter.sequence.name).ok_or(NO_COUNTER)?;
        let clause = sql.default_clause(&draw, target);
        self.additions.add_clause(&target.name, &clause);
        Ok(())
    }

    /// Has the copy keep up with the source's sequence, as far as this login can see that.
    fn follow(&mut self, sequence: &Sequence) -> Result<(), Obstacle> {
        let name = &sequence.name;
        // A table that counts by itself takes no right of its own.
        let is_apart = *name != self.translator.pairing.source.name;
        if is_apart {
            self.blueprint.source_sequences.insert(name.clone());
        }
        if sequence.is_hidden {
            return Err(format!("this login cannot see its sequence {GRANT}"));
        }
        if is_apart && sequence.next.is_none() {
            let remark = format!(
                "moved only past the copied values, since this login cannot see where it stands \
                 {GRANT}"
            );
            self.notes.add(remark, format!("sequence {name}"));
        }
        Ok(())
    }

    /// An identity's sequence has no name that is worth keeping.
    fn copy_of(&self, original: &Counter) -> Sequence {
        let languages = self.translator.languages;
        let name = match original.sequence.identity {
            Some(_) => {
                let name = format!("{}_{}_seq", self.table.name.name, original.column);
                languages.target.usual_name(&name)
            }
            None => languages.name(&original.sequence.name.name),
        };
        let name = naming::shortened(&name, languages.target);
        Sequence {
            name: TableName::new(&self.table.name.schema, name),
            start: original.sequence.start_in_step(),
            ..original.sequence.clone()
        }
    }

    /// An identity stays `ALWAYS` only where we can insert into it, and will never update it.
    fn allow_copied_values(&mut self, counter: &mut Counter, source_column: &str) {
        let Translator { pairing, languages } = self.translator;
        // Rows are updated by their key, and only a stream ever changes that.
        let may_be_updated = pairing.entry.streamed || !pairing.key.contains(&counter.column);
        let may_stay = languages.target.features().overrides_identity && !may_be_updated;
        let identity = counter.sequence.identity.as_mut();
        if let Some(identity) = identity.filter(|it| it.is_always && !may_stay) {
            identity.is_always = false;
            let remark = "copied as BY DEFAULT, since ALWAYS would refuse the copied values";
            let subject = pairing.subject("identity", source_column);
            self.notes.add(remark, subject);
        }
    }

    fn may_be_identity(&self, original: &Counter) -> bool {
        let languages = self.translator.languages;
        let all = self.pairings.iter().flat_map(|pairing| &pairing.counters);
        let users = all.filter(|it| it.sequence.name == original.sequence.name);
        let is_expected = languages.target.features().prefers_identity && !languages.are_the_same;
        original.sequence.identity.is_some() || is_expected && users.count() == 1
    }

    /// Gives the counter's sequence its final name, and creates it unless it is there.
    fn provide_sequence(&mut self, counter: &mut Counter, original: &TableName) {
        let sql = self.translator.languages.target;
        let wanted = Wanted {
            original,
            preferred: counter.sequence.name.clone(),
            is_owned: counter.owns_sequence,
        };
        counter.sequence.name = self.sequences.choose(wanted, self.notes);
        if self.sequences.exists(&counter.sequence.name) {
            return;
        }
        let creation = sql.create_sequence(&counter.sequence);
        if !self.before.contains(&creation) {
            self.before.push(creation);
        }
        if counter.owns_sequence {
            let ownership = sql.own_sequence(&self.table.name, counter);
            self.after.extend(ownership);
        }
    }
}
