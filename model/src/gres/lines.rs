//! The syntax that slurm.conf and gres.conf share.

/// Whole lines, without comments, and with those that end in a backslash joined to the next.
pub fn logical_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut current = String::new();
    for line in text.trim_start_matches('\u{feff}').lines() {
        let comment = line.match_indices('#').find(|&(at, _)| !line[..at].ends_with('\\'));
        let line = comment.map_or(line, |(at, _)| &line[..at]).trim_end();
        current += line.strip_suffix('\\').unwrap_or(line);
        if !line.ends_with('\\') && !current.is_empty() {
            lines.push(std::mem::take(&mut current));
        }
    }
    lines.extend((!current.is_empty()).then_some(current));
    lines
}

/// The file that an `Include` line names.
pub fn included(line: &str) -> Option<&str> {
    let (keyword, path) = line.trim().split_once(char::is_whitespace)?;
    keyword.eq_ignore_ascii_case("include").then(|| path.trim())
}

/// The value of `key` in a line of `Key=value` pairs. Keys have no case, and values may be quoted.
pub fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let mut rest = line;
    loop {
        let (name, after) = rest.split_once('=')?;
        let after = after.trim_start();
        let split = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"'),
            None => after.split_once(char::is_whitespace),
        };
        let (found, next) = split.unwrap_or((after, ""));
        if name.trim().eq_ignore_ascii_case(key) {
            return Some(found);
        }
        rest = next;
    }
}
