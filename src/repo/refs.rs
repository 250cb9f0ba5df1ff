//! Branches and tags: reading them, and moving them by conditional writes.

use super::format::{self, BRANCHES, TAGS, check_name, is_id};
use super::graph::Graph;
use super::{Repository, listed};
use crate::error::{Context, Result, bail};
use crate::storage::{Condition, Medium};
use crate::time::{WAIT_LIMIT, backoff};
use crate::{fault, sql};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) const HEAD: &str = "HEAD";
const SUMMARY: &str = "refs.json";
const FIRST_BRANCH: &str = "main";
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Versions by the full names of the refs that hold them.
pub type Refs = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RefKind {
    Branch,
    Tag,
}

/// `refs.json`, which tells the names where nothing can be listed.
#[derive(Serialize, Deserialize)]
struct Summary {
    head: String,
    refs: Refs,
}

impl RefKind {
    pub fn word(self) -> &'static str {
        if self == Self::Branch { "branch" } else { "tag" }
    }

    /// The kind and the short name of a full one.
    pub fn of(full_name: &str) -> Option<(Self, &str)> {
        let branch = full_name.strip_prefix(BRANCHES).map(|name| (Self::Branch, name));
        branch.or(full_name.strip_prefix(TAGS).map(|name| (Self::Tag, name)))
    }

    pub(super) fn full_name(self, name: &str) -> Result<String> {
        check_name(name)?;
        Ok(format!("{}{name}", if self == Self::Branch { BRANCHES } else { TAGS }))
    }
}

impl Repository {
    pub(super) fn start_refs(&self) -> Result<()> {
        self.storage.put(HEAD, format!("ref: {BRANCHES}{FIRST_BRANCH}\n").into_bytes(), &Condition::Absent)?;
        self.summarise(&RefKind::Branch.full_name(FIRST_BRANCH)?)
    }

    /// The branch that `HEAD` names.
    pub(super) fn default_branch(&self) -> Result<String> {
        let Some(head) = self.storage.get(HEAD)? else { return Ok(FIRST_BRANCH.into()) };
        match String::from_utf8_lossy(&head.bytes).trim().strip_prefix("ref: ").and_then(RefKind::of) {
            Some((RefKind::Branch, name)) if check_name(name).is_ok() => Ok(name.into()),
            _ => bail!(Corrupt, "{}{HEAD} is damaged: it should hold a line like 'ref: refs/heads/main'", self.root()),
        }
    }

    pub(super) fn read_ref(&self, full_name: &str) -> Result<Option<String>> {
        Ok(self.read_ref_for_update(full_name)?.0)
    }

    fn read_ref_for_update(&self, full_name: &str) -> Result<(Option<String>, Condition)> {
        let object = self.storage.get(full_name)?;
        let id = object.as_ref().map(|object| String::from_utf8_lossy(&object.bytes).trim().to_owned());
        if id.as_ref().is_some_and(|id| !is_id(id)) {
            bail!(Corrupt, "{}{full_name} is damaged: it should hold the name of a folder in versions/", self.root());
        }
        Ok((id, Condition::still(object.as_ref())))
    }

    pub fn refs(&self) -> Result<Refs> {
        self.read_refs(self.ref_names()?)
    }

    /// Every ref for certain, which only a listing gives.
    pub(super) fn listed_refs(&self) -> Result<Refs> {
        let default = RefKind::Branch.full_name(&self.default_branch()?)?;
        let has_default = self.storage.head(&default)?.is_some();
        let list = || {
            let names: BTreeSet<_> = self.storage.list("refs")?.into_iter().map(|entry| entry.key).collect();
            if has_default && !names.contains(&default) {
                bail!(Unavailable, "the listing leaves out {default}");
            }
            Ok(names)
        };
        self.read_refs(list().context(|| {
            format!("{} cannot be listed (for a web server, turn on WebDAV, or use the folder behind it)", self.root())
        })?)
    }

    /// A web server that cannot list may also answer that there is nothing.
    fn ref_names(&self) -> Result<BTreeSet<String>> {
        let mut names: BTreeSet<_> = listed(&self.storage, "refs")?.into_iter().flatten().collect();
        if names.is_empty() && self.storage.medium() == Medium::Http {
            if let Some(object) = self.storage.get(SUMMARY)? {
                let summary = format::from_json::<Summary>(&object.bytes);
                names.extend(summary.context(|| format!("{}{SUMMARY}", self.root()))?.refs.into_keys());
            }
            names.insert(RefKind::Branch.full_name(&self.default_branch()?)?);
        }
        Ok(names)
    }

    fn read_refs(&self, names: BTreeSet<String>) -> Result<Refs> {
        let mut refs = Refs::new();
        for name in names.into_iter().filter(|name| RefKind::of(name).is_some() && !name.contains("/.")) {
            refs.extend(self.read_ref(&name)?.map(|id| (name, id)));
        }
        Ok(refs)
    }

    /// Moves a ref to `to` if it holds `from`, and returns what it holds afterwards. After an error it may have moved.
    pub(super) fn move_ref(&self, full_name: &str, from: Option<&str>, to: &str) -> Result<Option<String>> {
        let mut backoff = backoff(WAIT_LIMIT, LONGEST_PAUSE);
        let mut last_write = Ok(false);
        loop {
            let (held, condition) = self.read_ref_for_update(full_name)?;
            if held.as_deref() != from {
                return Ok(held);
            }
            last_write?;
            fault::point("repo.before_ref")?;
            last_write = self.storage.put(full_name, format!("{to}\n").into_bytes(), &condition);
            if matches!(last_write, Ok(true)) {
                return Ok(Some(to.to_owned()));
            }
            // A server may refuse while a rival's write is under way, or while its ETag is still weak.
            if !backoff.pause() {
                bail!(Unavailable, "the server keeps refusing to replace {full_name}: check that its ETags are strong");
            }
        }
    }

    /// Brings one ref up to date in `refs.json`.
    pub(super) fn summarise(&self, full_name: &str) -> Result<()> {
        let mut backoff = backoff(WAIT_LIMIT, LONGEST_PAUSE);
        loop {
            let stored = self.storage.get(SUMMARY)?;
            let mut summary = match stored.as_ref().and_then(|object| format::from_json(&object.bytes).ok()) {
                Some(summary) => summary,
                None => Summary { head: RefKind::Branch.full_name(&self.default_branch()?)?, refs: self.refs()? },
            };
            match self.read_ref(full_name)? {
                Some(id) => summary.refs.insert(full_name.into(), id),
                None => summary.refs.remove(full_name),
            };
            if self.storage.put(SUMMARY, format::to_json(&summary)?, &Condition::still(stored.as_ref()))? {
                return Ok(());
            }
            if !backoff.pause() {
                bail!(Unavailable, "{full_name} was written, but {SUMMARY} could not be: repeat the call");
            }
        }
    }

    /// Refuses a new name that would be mistaken for another, or that a folder could not hold beside it.
    pub(super) fn check_name_is_free(&self, kind: RefKind, name: &str) -> Result<()> {
        let within = |outer: &str, inner: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
        let mut names = self.ref_names()?;
        names.insert(RefKind::Branch.full_name(&self.default_branch()?)?);
        for (other_kind, other) in names.iter().filter_map(|name| RefKind::of(name)) {
            if if other_kind == kind { within(other, name) || within(name, other) } else { other == name } {
                bail!(Invalid, "the name {name} clashes with the {} {other}: choose another", other_kind.word());
            }
        }
        Ok(())
    }

    /// Makes a branch or tag at the version of `source`. A branch that exists moves forward, or with `force` anywhere.
    /// Returns the version, and the one that a branch held before.
    pub fn create_ref(
        &self,
        kind: RefKind,
        name: &str,
        source: Option<&str>,
        force: bool,
    ) -> Result<(String, Option<String>)> {
        let full_name = kind.full_name(name)?;
        let id = self.live_version(&self.resolve(source)?)?.id;
        self.check_name_is_free(kind, name)?;
        self.check_conditional_writes()?;
        let before = match self.read_ref(&full_name)?.filter(|_| kind == RefKind::Branch) {
            Some(head) if force || Graph::new(self).reaches(std::slice::from_ref(&id), &head)? => Some(head),
            _ => None,
        };
        let held = self.move_ref(&full_name, before.as_deref(), &id)?;
        if held.as_ref() != Some(&id) {
            let remedy = if kind == RefKind::Tag {
                "a tag never moves, so choose another name"
            } else {
                "merge that first, or move the branch with force => true, which drops versions from it"
            };
            bail!(Conflict, "the {} {name} already holds version {}: {remedy}", kind.word(), held.unwrap_or_default());
        }
        // Expiry marks a version and then looks at the refs, and this does the reverse, so one of the two gives way.
        if self.is_expired(&id)? {
            match &before {
                Some(before) => self.move_ref(&full_name, Some(&id), before).map(drop)?,
                None => self.storage.delete(&[&full_name])?,
            }
            bail!(Conflict, "version {id} expired meanwhile, and the {} was not made: choose another", kind.word());
        }
        self.summarise(&full_name).map(|()| (id, before))
    }

    /// Returns the version that it held.
    pub fn delete_ref(&self, kind: RefKind, name: &str) -> Result<String> {
        let full_name = kind.full_name(name)?;
        if kind == RefKind::Branch && name == self.default_branch()? {
            bail!(Invalid, "{name} is the default branch, and cannot be deleted: force => true moves it");
        }
        let Some(id) = self.read_ref(&full_name)? else {
            bail!(
                Invalid,
                "{} has no {} {}: lakefront_repo_refs lists them",
                self.root(),
                kind.word(),
                sql::literal(name)
            );
        };
        self.storage.delete(&[&full_name])?;
        self.summarise(&full_name).context(|| format!("the {} is deleted", kind.word())).map(|()| id)
    }
}
