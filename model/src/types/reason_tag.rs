//! A site's tag at the front of a drain reason, as in `[node_problem] via gpuvet: GPU3 …`.
//!
//! A tagged reason is known by its form alone, since other nodes may have other tags, or none.

/// Stands between the tag and gpuvet's own reason. Whoever only puts a tag or a ticket before that
/// reason does not write this, and so makes the drain their own.
pub const VIA: &str = " via ";
/// Leaves the finding most of a reason's length.
const MOST_BYTES: usize = 64;
/// What [`is_valid`] asks for, in words.
pub const RULE: &str = "a tag is a name in brackets that words may follow, such as \
    \"[node_problem]\", with up to 64 letters, digits, spaces and -_.";

/// Whether this can be a tag. It has no colon and one pair of brackets, so another program's reason
/// that quotes one of ours does not pass for one.
pub fn is_valid(tag: &str) -> bool {
    let Some((name, words)) = tag.strip_prefix('[').and_then(|rest| rest.split_once(']')) else {
        return false;
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b" -_.".contains(&byte);
    let is_whole = !name.is_empty() && !words.ends_with(' ');
    is_whole && tag.len() <= MOST_BYTES && name.bytes().chain(words.bytes()).all(is_plain)
}
