//! The manual's table of settings, against the code.

use klamm::Client;

#[test]
fn each_documented_property_is_known_and_has_its_documented_default() {
    let rows =
        include_str!("../../docs/settings.md").lines().filter(|line| line.starts_with("| `"));
    let untouched = format!("{:?}", Client::builder());
    let mut checked = 0;
    for row in rows {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let default = cells[2]
            .strip_prefix('`')
            .and_then(|cell| cell.strip_suffix('`'))
            .filter(|cell| !cell.contains('`'));
        let set = format!(
            "{:?}",
            Client::builder().set(cells[1].trim_matches('`'), default.unwrap_or("?"))
        );
        assert!(
            !set.contains("unknown setting") && (default.is_none() || set == untouched),
            "{row}"
        );
        checked += usize::from(default.is_some());
    }
    assert!(checked > 30);
}
