//! The text filter that `/` sets.

/// Whether any of `texts` holds `filter`, in any case.
pub fn matches<'a>(filter: &str, texts: impl IntoIterator<Item = &'a str>) -> bool {
    let filter = filter.trim().to_lowercase();
    texts.into_iter().any(|text| text.to_lowercase().contains(&filter))
}
