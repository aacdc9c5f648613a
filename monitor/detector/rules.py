"""Every rule of the detector, and its constants. `tests/detector/test_rules.py` has a scenario for each.

A *step* is one second's examples of one class. The *null* is the lowest recall that is healthy. *Evidence*
for a fall is a CUSUM (Page, 1954) of the log likelihood ratio of a fallen recall to the null, in nats. An
alert fires when it reaches the *bar*.
"""

from math import log

MINUTE_S, HOUR_S, DAY_S = 60, 3_600, 86_400

# Pages: cusum.py and recall.py.

# 1. A class pages when the evidence for a fall to one of these shares of the null reaches its bar.
FALLS = (0.02, 0.25, 0.5)

# 2. The null is the baseline less its tolerance, or the baseline's 99% lower bound if that is lower.
Z_99 = 2.326

# 3. A page's null is 0.85 at most, since a class that is nearly always right still has bad nights.
HIGHEST_NULL = 0.85

# 4. The bar is at least what independent errors reach once in `false_alarm_interval`, and odds of 100 to 1.
#    The evidence for a milder fall climbs more slowly, so its bar may be up to ln 3 lower for the same rate.
LOWEST_BAR = log(100)

# 5. That bar is up to twice as high while a learned baseline has under 150 examples, which are too few to
#    show whether errors come in runs.
THIN_EXAMPLES = 150
MOST_THIN_FACTOR = 2

# 6. Once errors are seen to come in runs, the bar is at least 2.5 times the *record*: the highest evidence
#    that has fallen back to zero by itself. The record halves in 180 days. Errors come in runs if they follow
#    errors more than chance allows, in this class or clearly in another, or if two pages have healed.
BAR_OVER_RECORD = 2.5
BAR_OVER_MILD_RECORD = 3.5  # For a fall to half or more. Long, shallow spells vary the most.
RECORD_HALF_LIFE_S = 180 * DAY_S
RUNS_SIGMAS = 3
RUNS_MEMORY = 0.75  # Of the error rate that each step's is compared with.

# 7. A record that rests on under 180 days is multiplied by the square root of 180 over its days. That factor
#    is at most six, and at most a third of the sigmas by which the class's own errors show runs.
SETTLED_DAYS = 180
MOST_YOUNG_FACTOR = 6

# 8. A fall sets no record if its version is *withdrawn* before it is seen again: an older version outlasts
#    it, or it served under half as long as the one before it. Any other retirement is routine.
ROUTINE_SHARE = 0.5

# 9. A fall that paged and then healed sets a record of 0.4 of the bar, and another within 180 days one of the
#    whole bar. The first may have been an incident that was mended under the same version name. A page that
#    ends with its version's retirement sets none.
FIRST_PAGE_RECORD = 0.4

# 10. One second multiplies the odds by ten at most, so that a glitch or a burst of retries counts once.
STEP_NATS = log(10)

# 11. Recall under `min_recall` pages, whatever the history is.
MINIMUM_FALLS = (0.02, 0.5, 0.9, 0.98)
HIGHEST_MINIMUM = 0.999  # At 1, a single miss would be infinite evidence.

# 12. A class with no given baseline or `min_recall` raises a ticket if it is almost never recognised.
FLOOR = 0.1

# 13. A fall that passes the bar of rule 4 and raises nothing is a dip, which is shown and sent to nobody.
#     For this, a second counts in full.

# 14. A page names the version in service that made 70% of the last ten misses, or else all versions.
KEPT_MISSES = 10
SHARE_TO_BLAME = 0.7

# 15. A segment's page is inhibited while its class pages for the whole model.

# 16. An alert resolves when recovery has odds of 1,000 to 1 and has lasted five minutes.
RECOVERED_NATS = log(1_000)
RECOVERED_S = 5 * MINUTE_S

# Baselines: baseline.py.

# 17. A learned baseline trails with a half-life of 14 days, but keeps 300 examples.
BASELINE_HALF_LIFE_S = 14 * DAY_S
BASELINE_EXAMPLES = 300

# 18. A baseline learns nothing during a fall. So that a lucky start cannot lock itself in, that lasts only as
#     many steps as it has learned from, between 50 and 500. During a collapse it has no such limit.
HELD_STEPS = (50, 500)

# 19. A step weighs in the baseline as ten usual steps at most, and the first as 200 examples.
HEAVIEST_STEP = 10
HEAVIEST_FIRST_STEP = 200

# 20. A pause counts as 50 usual gaps at most, or five minutes, so that an outage does not make a class rare.
LONGEST_GAPS = 50
PAUSE_S = 5 * MINUTE_S

# 21. At a time in `alerts.relearn`, the class takes the level that it has fallen to as its baseline. If it
#     has not fallen yet it learns anew, and meanwhile must keep half of its old recall.
RELEARNING_SHARE = 0.5

# Retries: retries.py.

# 22. Misses that come on top of the class's usual traffic are retries, and are ignored while that lasts, for
#     15 minutes at most.
RETRIES_S = 15 * MINUTE_S
RETRIES_NATS = 4.0  # This is asked once the evidence has reached it, and half the bar of rule 4.
USUAL_TRAFFIC = 1.1  # Times the class's recent rate.
TRAFFIC_MEMORY = 0.99  # Of that rate, from one step to the next.

# 23. They are not retries if a quarter of the usual hits are missing too, since retries take none away.
FEWEST_HITS = 0.75

# 24. Nor are they retries if the busiest other class has a surge too, at least half as large for its size.

# Versions that serve together: control.py.

# 25. A version pages when it is clearly worse than the versions that serve beside it, over the same stretch
#     of time. No record applies, since a bad spell hits them all.
LATEST_MEMORY = 0.98  # From one example to the next.
CONTROL_NATS = 5.0  # Evidence that it differs from them must reach the bar less its head start, and this.

# 26. A version that starts beside another has a head start (Lucas and Crosier, 1982), once the class has had
#     30 steps. Under independent errors that pages for one healthy rollout in 20 at the very most.
ROLLOUT_STEPS = 30
ROLLOUT_RISK = 0.05

# Tickets: lasting.py.

# 27. A smaller fall raises a ticket when it lasts. Its steps are days, and it takes three of them, or five
#     once errors come in runs. It has a record of its own.
LASTING_FALLS = (0.75, 0.9)
LASTING_DAYS = 3
LASTING_DAYS_IN_RUNS = 5

# 28. Its baseline is learned for 30 days and 300 examples, and then fixed, so slow decay is not absorbed.
#     Nothing is judged by it before day 8 and 150 examples, or a lucky start would never be diluted.
LEARNING_S = 30 * DAY_S
FIRST_JUDGED_DAY = 8
FIRST_JUDGED_EXAMPLES = 150

# 29. The fixed baseline of rule 28 moves up to 30 later days whose recall was clearly 15% higher.
RISE = 1.15

# Partial and late labels: core/label_delay.py and ceiling.py.

# 30. If a version's hits are labelled sooner than its misses, or later, each label is judged against the
#     share of hits that a healthy version would show at that moment, at its lower confidence bound.
#     Baselines learn from labels that are weighted to undo the difference. Such labels do not come at the
#     rate of the traffic, so rules 19 and 22 do not apply to them. A class whose own hits and misses take
#     equally long is judged as counted. Quick hits above their usual rate are taken for a rise in prevalence,
#     which brings more misses later.

# 31. Until the slowest labels have been seen, recall seems to drift. So each day a learned baseline keeps
#     this share of its examples, and the test for a lasting fall starts afresh. Then the records are cleared.
#     Delays of hours need a shorter memory, so while one outcome still gets slower it keeps few examples,
#     and only a collapse stops it from learning.
UNSETTLED_MEMORY = 0.8
UNSETTLED_EXAMPLES = THIN_EXAMPLES

# 32. Misses are *early* while a version's hits are under half as complete, and at most half of them can have
#     been labelled. It then pages if they are too many even when each unlabelled prediction of the class is
#     taken for a hit. Misses of one second count as one. They are counted anew after a page or a retirement.
EARLY_SHARE = 0.5

# 33. A change in prevalence can still look like a fall (core/prevalence.py). If allowing for it leaves under
#     half of the evidence, the fall raises a ticket. It pages once later labels leave more, or if recall
#     stays under the floor of rule 12.
CONFIRMED_SHARE = 0.5

# 34. A version that is replaced before half of a class's slower labels come never shows its hits and its
#     misses at one time. If two or more such versions made three quarters of the recent predictions, all
#     versions are judged as one. Those past `max_versions` count as such. Rule 32 still applies to each
#     version, and treats all of its misses as early.

# The model as a whole: timeline.py and detector.py.

# 35. A version is retired, which resolves its alerts, when it has made no prediction for 15 minutes while
#     others made 100.
RETIRED_S = 15 * MINUTE_S
RETIRED_PREDICTIONS = 100

# 36. Truths that still come for a version that paged and was retired are ignored, for 90 days.
ROLLED_BACK_S = 90 * DAY_S

# 37. Those of other retired versions count, and their hits could hide a fall. So the version in service is
#     also judged alone. Its own traffic is not known, so only time tells a fall from retries: its evidence
#     waits at half the bar of rule 4 for the 15 minutes of rule 22.

# 38. Labels that come in sessions may be sorted, errors first. If errors come in runs, and a silence is an
#     hour longer than all the time that labels have flowed, pages then wait for twice the longest session,
#     and six hours at most.
SILENCE_S = HOUR_S
LONGEST_WAIT_S = 6 * HOUR_S

# 39. Pages wait for an hour if a model's first eight labels are misses, of more than one class. A version
#     that is worse than the one beside it waits for neither rule.
LEADING_MISSES = 8

# 40. A segment is forgotten once the model has had 14 days of labels without it.
FORGOTTEN_DAYS = 14

# When a second is over: steps.py.

# 41. A burst of 1,000 labels in under ten seconds, in a model's first ten minutes, is a file that was loaded
#     at once. It may hold both the baseline and the fall, so it has a step for each millisecond.
LOADED_LABELS = 1_000
LOADING_S = 10
YOUNG_S = 10 * MINUTE_S

# 42. Labels that arrive over a minute behind the watermark may be a batch in any order. They wait until they
#     pause for a minute or timely ones come, and no longer than the silence before them or an hour.
LATE_S = MINUTE_S

# 43. When the clock is set back, so is the detector.

# Without truths: absence.py.

# 44. A version raises a ticket when its run of predictions without a class is too long to be chance at half
#     the usual share.
SHARE_NULL = 0.5
SHARE_PREDICTIONS = 20  # Of the class, before its share is known.

# 45. The run must also be 2.5 times the longest that has ended by itself. That too halves in 180 days. After
#     the first week, a run that raised a ticket counts only up to the length at which it did.

# 46. The run must span five seconds. So that retries make no long run, a second adds at most ten times the
#     predictions of the quietest of the three before it.
RUN_SECONDS = 5

# 47. That ticket resolves after five predictions of the class in a row, each within an eighth of the run that
#     raised it.
RETURNS = 5
SHORT_GAPS_IN_RUN = 8

# How well a class is watched: outlook.py.

# 48. A class is too rare to watch if a collapse would take a week to page. It is too noisy if its record
#     makes that so, or makes it take ten times as long as with independent errors.
SLOWEST_S = 7 * DAY_S
MOST_SLOWDOWN = 10
