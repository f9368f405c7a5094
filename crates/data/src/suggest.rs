//! Finds the name that someone probably meant.

/// The candidate closest to `name`, if one is close enough to be a slip.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let most = (name.len() / 3).clamp(1, 4);
    (candidates.into_iter())
        .filter_map(|candidate| {
            let lower = candidate.to_lowercase();
            let close = lower.len().abs_diff(name.len()) <= most;
            let edits = close.then(|| strsim::osa_distance(&name, &lower)).filter(|edits| *edits <= most);
            let part = name.len().min(lower.len()) >= 3 && (lower.contains(&name) || name.contains(&lower));
            Some((edits.or(part.then_some(most + 1))?, candidate))
        })
        .min()
        .map(|(_, candidate)| candidate)
}

/// `; did you mean "x"?` to end a message with, or nothing.
pub fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map_or_else(String::new, |meant| format!("; did you mean \"{meant}\"?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_are_mended_and_strangers_are_not() {
        assert_eq!(nearest("chrage", ["refund", "charge"]), Some("charge"));
        assert_eq!(nearest("transform", ["TransformNode", "SwitchNode"]), Some("TransformNode"));
        assert_eq!(nearest("email", ["refund", "charge"]), None);
    }
}
