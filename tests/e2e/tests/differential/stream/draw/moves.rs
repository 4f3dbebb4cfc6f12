//! What an application does within a transaction. A move may break any constraint of the target on
//! its way, and gives `None` where the rows do not allow it.

use super::draft::{Draft, id_number};
use crate::case::{FILTERED_GROUP, Reference, Row};
use crate::dice::weight_if;
use crate::stream::origin::Origin;
use crate::stream::schema::Enforcement;
use crate::stream::source::Statement;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Move {
    Insert,
    Update,
    Delete,
    UpdateAndDelete,
    InsertAndDelete,
    DeleteAndInsert,
    /// A key is inserted before its old row is deleted.
    InsertBeforeDelete,
    /// The same, where the old row only leaves the filter.
    NewVersion,
    /// A row goes from one table to another with the same target.
    Archive,
    CrossFilter,
    ChangeKey,
    SwapKeys,
    ShiftKeys,
    /// A row takes the key of one that is deleted.
    TakeKey,
    RespellKey,
    SwapCodes,
    RotateCodes,
    TakeCode,
    ChildFirst,
    Cycle,
    RewriteLob,
    AppendToLob,
}

impl Draft<'_> {
    pub fn any_move(&mut self) -> Option<()> {
        let table = self.definition();
        let mirror = self.schema.mirror_of(self.table);
        let has_unique_code = mirror
            .prepared
            .as_ref()
            .is_some_and(|target| target.unique_code.is_some());
        let is_oracle = self.schema.source == Origin::Oracle;
        let moves = [
            (Move::Insert, 8),
            (Move::Update, 10),
            (Move::Delete, 8),
            (Move::UpdateAndDelete, 4),
            (Move::InsertAndDelete, 3),
            (Move::DeleteAndInsert, 4),
            (
                Move::InsertBeforeDelete,
                weight_if(table.enforcement != Enforcement::Statement, 12),
            ),
            (
                Move::NewVersion,
                weight_if(
                    table.enforcement == Enforcement::Never && mirror.filtered,
                    15,
                ),
            ),
            (Move::Archive, weight_if(mirror.tables.len() > 1, 20)),
            (Move::CrossFilter, weight_if(mirror.filtered, 12)),
            (Move::ChangeKey, 8),
            (Move::SwapKeys, 4),
            (Move::ShiftKeys, 4),
            (Move::TakeKey, 4),
            (Move::RespellKey, weight_if(self.schema.has_text_keys, 8)),
            (Move::SwapCodes, weight_if(has_unique_code, 8)),
            (Move::RotateCodes, weight_if(has_unique_code, 5)),
            (Move::TakeCode, weight_if(has_unique_code, 6)),
            (
                Move::ChildFirst,
                weight_if(!table.references.is_empty(), 14),
            ),
            (Move::Cycle, weight_if(!table.references.is_empty(), 8)),
            (Move::RewriteLob, weight_if(table.has("body"), 14)),
            // The redo cannot tell a write to a LOB from the end of the statement before it.
            (
                Move::AppendToLob,
                weight_if(table.has("body") && (self.is_first || !is_oracle), 8),
            ),
        ];
        match self.dice.pick(&format!("{}.move", self.label), &moves) {
            Move::Insert => self.insert_any().map(drop),
            Move::Update => self.any_row().and_then(|row| self.update(&row["tag"])),
            Move::Delete => self.any_row().and_then(|row| self.remove(&row)),
            Move::UpdateAndDelete => self.update_and_delete(),
            Move::InsertAndDelete => self.insert_any().and_then(|tag| self.delete(&tag)),
            Move::DeleteAndInsert => self.replace(self.table, false),
            Move::InsertBeforeDelete => self.replace(self.table, true),
            Move::NewVersion => self.new_version(),
            Move::Archive => {
                let inserts_first = self.number(4) > 0;
                self.replace(1 - self.table, inserts_first)
            }
            Move::CrossFilter => self.cross_filter(),
            Move::ChangeKey => self.change_key(),
            Move::SwapKeys => self.swap("id"),
            Move::ShiftKeys => self.shift_keys(),
            Move::TakeKey => self.take("id"),
            Move::RespellKey => self.respell_key(),
            Move::SwapCodes => self.swap("code"),
            Move::RotateCodes => self.rotate_codes(),
            Move::TakeCode => self.take("code"),
            Move::ChildFirst => self.child_first(false),
            Move::Cycle => self.child_first(true),
            Move::RewriteLob => self.rewrite_lob(),
            Move::AppendToLob => self.append_to_lob(),
        }
    }

    pub fn insert_any(&mut self) -> Option<String> {
        let id = self.free_id(self.table)?;
        let row = self.new_row(self.table, &id);
        self.insert(self.table, row)
    }

    /// Sets one or two columns, none of which is the key.
    fn update(&mut self, tag: &str) -> Option<()> {
        let columns = &self.definition().columns[3..];
        let mut values = Vec::new();
        for _ in 0..=self.number(2) {
            let column = self.any(columns)?.name;
            let value = self.new_value(self.table, &column);
            if values.iter().all(|(other, _)| *other != column)
                && self.rows[tag].row.get(&column) != value.as_ref()
            {
                values.push((column, value));
            }
        }
        if values.is_empty() {
            values.push(("code".into(), Some(self.fresh("c"))));
        }
        self.run(Statement::Set(tag.into(), values))
    }

    fn update_and_delete(&mut self) -> Option<()> {
        let row = self.any_row()?;
        self.update(&row["tag"])?;
        self.remove(&row)
    }

    /// Deletes a row, and only then sees to those that refer to it.
    fn remove(&mut self, row: &Row) -> Option<()> {
        self.delete(&row["tag"])?;
        self.rehome_children(&row["id"])
    }

    fn rehome_children(&mut self, id: &str) -> Option<()> {
        for (tag, column) in self.children(id) {
            let Some(table) = self.rows.get(&tag).map(|stored| stored.table) else {
                continue;
            };
            if self.flip() {
                self.delete(&tag)?;
            } else {
                let parent = self.new_value(table, &column);
                self.run(Statement::Set(tag, vec![(column, parent)]))?;
            }
        }
        Some(())
    }

    /// The tag of each row that refers to this id of the draft's table, with the column.
    fn children(&self, id: &str) -> Vec<(String, String)> {
        let mut children = Vec::new();
        for (tag, stored) in &self.rows {
            for reference in &self.schema.tables[stored.table].references {
                let refers = stored
                    .row
                    .get(&reference.column)
                    .is_some_and(|value| value == id);
                if refers && reference.parent == self.definition().name {
                    children.push((tag.clone(), reference.column.clone()));
                }
            }
        }
        children
    }

    /// Puts a new row into `table` in place of one with the same key, and at times the same code.
    fn replace(&mut self, table: usize, inserts_first: bool) -> Option<()> {
        let old = self.any_row()?;
        let mut new = self.new_row(table, &old["id"]);
        if self.flip() {
            new.insert("code".into(), old["code"].clone());
        }
        if inserts_first {
            self.insert(table, new)?;
            self.delete(&old["tag"])
        } else {
            self.delete(&old["tag"])?;
            self.insert(table, new).map(drop)
        }
    }

    fn new_version(&mut self) -> Option<()> {
        let old = self.any_row()?;
        let new = self.new_row(self.table, &old["id"]);
        self.insert(self.table, new)?;
        self.set(&old["tag"], "grp", FILTERED_GROUP)
    }

    fn cross_filter(&mut self) -> Option<()> {
        let row = self.any_row()?;
        if row["grp"] == FILTERED_GROUP {
            return self.set(&row["tag"], "grp", "1");
        }
        self.set(&row["tag"], "grp", FILTERED_GROUP)?;
        self.rehome_children(&row["id"])
    }

    fn change_key(&mut self) -> Option<()> {
        let row = self.any_row()?;
        let id = self.free_id(self.table)?;
        self.move_keys(vec![(row, id)])
    }

    fn shift_keys(&mut self) -> Option<()> {
        let shifted = |row: Row| {
            let id = self.id(id_number(&row["id"]) % 100 + 1);
            (row, id)
        };
        self.move_keys(self.rows_of(self.table).into_iter().map(shifted).collect())
    }

    fn respell_key(&mut self) -> Option<()> {
        let row = self.any_row()?;
        self.set(&row["tag"], "id", &other_case(&row["id"]))
    }

    /// Gives rows new keys in one statement. Their children follow, before it or after it.
    fn move_keys(&mut self, moves: Vec<(Row, String)>) -> Option<()> {
        let mut statements = Vec::new();
        for (row, id) in &moves {
            for (tag, column) in self.children(&row["id"]) {
                statements.push(Statement::Set(tag, vec![(column, Some(id.clone()))]));
            }
        }
        let keys = moves
            .into_iter()
            .map(|(row, id)| (row["tag"].clone(), id))
            .collect();
        let place = if self.flip() { 0 } else { statements.len() };
        statements.insert(place, Statement::SetEach("id".into(), keys));
        for statement in statements {
            self.run(statement)?;
        }
        Some(())
    }

    /// In one statement, or in three by way of a spare value.
    fn swap(&mut self, column: &str) -> Option<()> {
        let (first, second) = self.two_rows()?;
        if self.flip() {
            let spare = if column == "id" {
                self.free_id(self.table)?
            } else {
                self.fresh("c")
            };
            self.set(&first["tag"], column, &spare)?;
            self.set(&second["tag"], column, &first[column])?;
            return self.set(&first["tag"], column, &second[column]);
        }
        let values = vec![
            (first["tag"].clone(), second[column].clone()),
            (second["tag"].clone(), first[column].clone()),
        ];
        self.run(Statement::SetEach(column.into(), values))
    }

    fn rotate_codes(&mut self) -> Option<()> {
        let rows = self.rows_of(self.table);
        let next_rows = rows.iter().cycle().skip(1);
        let values = rows
            .iter()
            .zip(next_rows)
            .map(|(row, next)| (row["tag"].clone(), next["code"].clone()));
        self.run(Statement::SetEach("code".into(), values.collect()))
    }

    /// A row takes a value from another, which is deleted: afterwards, if the source allows that.
    fn take(&mut self, column: &str) -> Option<()> {
        let (taker, giver) = self.two_rows()?;
        if column == "id" && self.definition().enforcement == Enforcement::Statement {
            self.delete(&giver["tag"])?;
            self.set(&taker["tag"], column, &giver[column])?;
        } else {
            self.set(&taker["tag"], column, &giver[column])?;
            self.delete(&giver["tag"])?;
        }
        self.rehome_children(if column == "id" {
            &taker["id"]
        } else {
            &giver["id"]
        })
    }

    /// Inserts a row before its parent, and at times changes its key in between. In a cycle the
    /// parent refers back.
    fn child_first(&mut self, is_cycle: bool) -> Option<()> {
        let Reference { column, parent, .. } = self.any(&self.definition().references)?;
        let parent_table = self.schema.table_named(&parent);
        let mut id = self.free_id(self.table)?;
        let parent_id = self.free_id(parent_table)?;
        let mut child = self.new_row(self.table, &id);
        child.insert(column, parent_id.clone());
        let tag = self.insert(self.table, child)?;
        if self.number(3) == 0 {
            id = self.free_id(self.table)?;
            self.set(&tag, "id", &id)?;
        }
        let mut parent = self.new_row(parent_table, &parent_id);
        let references = &self.schema.tables[parent_table].references;
        if let Some(back) = references
            .iter()
            .find(|it| is_cycle && it.parent == self.definition().name)
        {
            parent.insert(back.column.clone(), id);
        }
        self.insert(parent_table, parent).map(drop)
    }

    /// The LOB that a lookup finds at the commit is then not the one that the earlier changes saw.
    fn rewrite_lob(&mut self) -> Option<()> {
        let tag = self.any_row()?["tag"].clone();
        for column in ["body", "code", "body"]
            .into_iter()
            .take(1 + self.number(3))
        {
            let value = self.new_value(self.table, column);
            self.run(Statement::Set(tag.clone(), vec![(column.into(), value)]))?;
        }
        Some(())
    }

    fn append_to_lob(&mut self) -> Option<()> {
        let row = self.any_row().filter(|row| row.contains_key("body"))?;
        let text = self.fresh("+");
        self.run(Statement::Append(row["tag"].clone(), text))
    }
}

pub fn other_case(id: &str) -> String {
    if id.starts_with('k') {
        id.to_uppercase()
    } else {
        id.to_lowercase()
    }
}
