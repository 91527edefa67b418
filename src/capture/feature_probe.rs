//! Finds which features a kernel accepts, by trying them. Nothing here knows why one might fail,
//! so a field, a tracepoint or a rule of the verifier that changes tomorrow costs one feature.

use crate::model::{Absence, Feature, Kind, Missing};

/// The `wanted` features that are not `missing`, and need none that is. Those that do need one are
/// added to `missing`.
pub fn usable(wanted: &[Feature], missing: &mut Missing) -> Vec<Feature> {
    for &feature in wanted {
        let needed = feature.needs().iter().find(|&&needed| missing.contains(needed));
        if let Some(needed) = needed.filter(|_| !missing.contains(feature)) {
            missing.0.push(Absence { feature, reason: format!("it needs {needed}") });
        }
    }
    missing.0.sort_by_key(|absence| absence.feature.index());
    wanted.iter().copied().filter(|&feature| !missing.contains(feature)).collect()
}

/// Adds to `missing` the `wanted` features that `load` refuses. It assumes that the core alone
/// loads. A load is slow, so features are tried in halves.
pub fn find_refused(
    wanted: &[Feature],
    missing: &mut Missing,
    mut load: impl FnMut(&[Feature]) -> Result<(), String>,
) {
    let mut accepted = Vec::new();
    let (first, second) = wanted.split_at(wanted.len() / 2);
    let mut groups = vec![second.to_vec(), first.to_vec()];
    while let Some(group) = groups.pop() {
        let mut group = usable(&group, missing);
        if group.is_empty() {
            continue;
        }
        match (load(&[&accepted[..], &group].concat()), &group[..]) {
            (Ok(()), _) => accepted.extend(group),
            (Err(reason), &[feature]) => missing.0.push(Absence { feature, reason }),
            (Err(_), _) => {
                let second = group.split_off(group.len() / 2);
                groups.extend([second, group]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded(200))]

        #[test]
        fn exactly_the_broken_features_and_those_that_need_them_are_dropped(
            broken in prop::sample::subsequence(Feature::ALL, 0..5),
        ) {
            let mut missing = Missing::default();
            find_refused(Feature::ALL, &mut missing, |tried| {
                assert!(tried.iter().flat_map(|it| it.needs()).all(|it| tried.contains(it)));
                tried.iter().find(|it| broken.contains(it)).map_or(Ok(()), |it| Err(it.to_string()))
            });
            for &feature in Feature::ALL {
                let expected = match feature.needs().iter().find(|&&it| missing.contains(it)) {
                    Some(needed) => Some(format!("it needs {needed}")),
                    None => broken.contains(&feature).then(|| feature.to_string()),
                };
                prop_assert_eq!(missing.get(feature).map(|it| it.reason.clone()), expected);
            }
        }
    }
}
