//! A URL from the command line, parted from its password.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use redoflow_core::Result;
use redoflow_core::db::Role;
use redoflow_crds::schema::names_a_file;
use serde_json::json;

use crate::manifest::{Input, Manifests};

pub(super) struct Address {
    /// A password in any place but the usual one stays, and the draft is then refused unprinted.
    pub url: String,
    /// The name of its Secret, if it needs one.
    pub secret: Option<String>,
    /// The password was in the URL, so the user has yet to make the Secret.
    pub lacks_secret: bool,
}

impl Address {
    /// Adds a Secret to `secrets` for a password in `typed`.
    pub fn new(typed: &str, role: Role, resource: &str, secrets: &mut Vec<Input>) -> Result<Self> {
        let name = format!("{resource}-{role}");
        let parted = part(typed).filter(|_| !names_a_file(typed));
        if let Some((_, password)) = &parted {
            let data = json!({"password": BASE64_STANDARD.encode(password)});
            secrets.push(Input {
                name: format!("the {role}'s URL"),
                text: json!({"kind": "Secret", "metadata": {"name": name}, "data": data})
                    .to_string(),
            });
        }
        Ok(Address {
            secret: Manifests::secrets_of(secrets)?
                .has_secret(&name)
                .then_some(name),
            lacks_secret: parted.is_some(),
            url: parted.map_or(typed.to_owned(), |(url, _)| url),
        })
    }
}

/// `scheme://user:password@rest` without its password, and that password.
fn part(typed: &str) -> Option<(String, Vec<u8>)> {
    let (scheme, rest) = typed.split_once("://")?;
    // An `@` after a `?` is in an option, unless the `?` is in the password.
    let mut marks = rest.match_indices('?').map(|(at, _)| at);
    let options = marks.find(|&at| rest[..at].contains(['/', '@']));
    let at = rest[..options.unwrap_or(rest.len())].rfind('@')?;
    let (user, password) = rest[..at].split_once(':')?;
    let url = format!("{scheme}://{user}{}", &rest[at..]);
    Some((url, percent_decode_str(password).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_password_leaves_the_url() {
        for (typed, password) in [
            ("a%20b", "a b"),
            ("a@b", "a@b"),
            ("1/b", "1/b"),
            ("a?:b", "a?:b"),
        ] {
            let parted = part(&format!("mysql://u:{typed}@h:1/d?user=x@y"));
            assert_eq!(
                parted,
                Some(("mysql://u@h:1/d?user=x@y".into(), password.into()))
            );
        }
        assert_eq!(part("postgres://u@h:1/d"), None);
        assert_eq!(part("postgres://h:1/d?user=x@y"), None);
    }
}
