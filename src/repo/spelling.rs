//! The ways to name a version: a branch, a tag, an id or its start, and any of those with `~n` for an ancestor.

use super::format::{VERSION_FILE, check_name, is_id};
use super::graph::Graph;
use super::{RefKind, Repository, listed};
use crate::error::{Result, bail, error};
use crate::sql;

const SHORTEST_PREFIX: usize = 4;

impl Repository {
    /// The version that `name` stands for. `None` is the default branch.
    pub(super) fn resolve(&self, name: Option<&str>) -> Result<String> {
        let name = name.map_or_else(|| self.default_branch(), |name| Ok(name.to_owned()))?;
        match self.find(&name)? {
            Some(id) => Ok(id),
            None if self.refs()?.is_empty() => {
                bail!(Invalid, "{} has no versions yet: check it out and commit", self.root())
            }
            None => bail!(Invalid, "{} has no branch or tag {name}: lakefront_repo_refs lists them", self.root()),
        }
    }

    pub(super) fn find(&self, name: &str) -> Result<Option<String>> {
        let mut parts = name.split('~');
        let Some(mut id) = self.find_plain(parts.next().unwrap_or_default())? else { return Ok(None) };
        for steps in parts {
            let steps = if steps.is_empty() { Ok(1) } else { steps.parse::<u64>() };
            let steps = steps
                .map_err(|_| error!(Invalid, "{} is no ref: a number follows ~, as in main~2", sql::literal(name)))?;
            let mut version = self.version(&id)?;
            if steps >= version.seq.max(1) {
                bail!(Invalid, "{name} would be before the first version: lakefront_repo_log lists them");
            }
            for _ in 0..steps {
                let parent =
                    version.parents.first().ok_or_else(|| error!(Corrupt, "version {} has no parent", version.id))?;
                version = self.version(parent)?;
            }
            id = version.id;
        }
        Ok(Some(id))
    }

    fn find_plain(&self, name: &str) -> Result<Option<String>> {
        let lower = name.to_lowercase();
        if is_id(&lower) {
            return Ok(Some(lower));
        }
        if let Some((kind, name)) = RefKind::of(name) {
            return self.read_ref(&kind.full_name(name)?);
        }
        let may_be_prefix =
            name.len() >= SHORTEST_PREFIX && name.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        if !may_be_prefix || check_name(name).is_ok() {
            for kind in [RefKind::Branch, RefKind::Tag] {
                if let Some(id) = self.read_ref(&kind.full_name(name)?)? {
                    return Ok(Some(id));
                }
            }
        }
        if may_be_prefix { self.complete(&lower) } else { Ok(None) }
    }

    /// Where nothing can be listed, it finds only the versions that a ref leads to.
    fn complete(&self, prefix: &str) -> Result<Option<String>> {
        let keys = listed(&self.storage, "versions")?.unwrap_or_default();
        let id = |key: &String| {
            Some(key.strip_prefix("versions/")?.strip_suffix(VERSION_FILE)?.strip_suffix('/')?.to_owned())
        };
        let mut ids: Vec<_> = keys.iter().filter_map(id).collect();
        if ids.is_empty() {
            let heads: Vec<_> = self.refs()?.into_values().collect();
            ids.extend(Graph::new(self).history(&heads)?.into_iter().map(|version| version.id));
        }
        ids.retain(|id| is_id(id) && id.starts_with(prefix));
        if let [first, second, ..] = &ids[..] {
            bail!(
                Invalid,
                "{} versions begin with {prefix}, such as {first} and {second}: give more of the id",
                ids.len()
            );
        }
        Ok(ids.pop())
    }
}
