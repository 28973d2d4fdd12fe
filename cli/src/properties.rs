//! Settings as users give them: in a Java properties file, or as `KEY=VALUE`.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use java_properties::PropertiesIter;

use crate::exit::usage;

const LARGEST_FILE: u64 = 1 << 20;

pub(crate) type Property = (String, String);

/// The properties of `file` in order, then the `pairs` that were given with `flag`.
pub(crate) fn gather(
    file: Option<&Path>,
    flag: &str,
    pairs: &[String],
) -> anyhow::Result<Vec<Property>> {
    let mut properties = match file {
        Some(path) => read(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => Vec::new(),
    };
    for pair in pairs {
        // What is there may be a secret, so it is not repeated.
        let malformed = || usage(format!("{flag} takes KEY=VALUE"));
        let (key, value) = pair.split_once('=').ok_or_else(malformed)?;
        properties.push((key.trim().to_owned(), value.to_owned()));
    }
    Ok(properties)
}

#[expect(clippy::disallowed_methods, reason = "the user's own file, which may be a pipe")]
fn read(path: &Path) -> anyhow::Result<Vec<Property>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is too large for a properties file");

    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    let mut properties = Vec::new();
    PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|key, value| properties.push((key, value)))?;
    let is_garbled = |text: &str| text.contains([char::REPLACEMENT_CHARACTER, '\0']);
    if let Some((key, _)) = properties.iter().find(|(k, v)| is_garbled(k) || is_garbled(v)) {
        anyhow::bail!("the setting {key:?} is not in UTF-8; save the file as UTF-8");
    }
    Ok(properties)
}
