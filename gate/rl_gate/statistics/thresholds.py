"""Every number that the statistics decide by, with its reason. docs/statistics.md gives the rules that use them."""

# Any estimate

# The usual one-sided error rate. A family of estimates divides it by their number.
ALPHA = 0.05
# With fewer tasks or episodes a side, their spread is anyone's guess.
MIN_UNITS = 4
# A curve is seen in windows of a tenth, so it takes this many points to show its own noise.
WINDOWS = 10
# A curve's start and end are a third of it each, which shows a steady gain best.
ENDS = 3
# More often than not: a fall that the mix of domains explains, or groups that scored before a streak that did not.
HALF = 0.5
# What is this many standard errors out is taken as real: an end that came back, or noise that neighbours share.
STANDS_OUT = 2.0

# Noise

# Fewer rounds or rows than this show too little of their own noise.
SHORT_RUN = 25
# To tell whether neighbours share noise, changes are clipped at this quantile, so that a few real steps do not decide.
USUAL_CHANGES = 0.8
# A run holds few of its slow swings, so their variance is known only roughly, and is taken this many times as large.
SLOW_NOISE_MARGIN = 1.5

# A fall

# Healthy public runs dip by at most 29%.
MAX_LOSS_SHARE = 0.3
# The best is a stretch of so many windows: a short one finds a peak, and a long one has less noise.
BEST_WINDOWS = (1, 2, 4)
# One chance in 30,000 for each pair of stretches, of which a search has some hundred that differ.
STANDARD_ERRORS = 4.0
# A curve of few independent points needs Student's t, and has this many times fewer pairs of stretches.
FEWER_LOOKS = 30
# Rare failures fool a standard error, so a fall in training must be more than this many low points.
FLUKES = 2
# For tests that look once at each eval or streak, and block a run by default.
RARE = 1e-3
# Within this share of the bottom, a score is next to nothing. No curriculum explains that.
NEXT_TO_NOTHING = 0.1
# Hard tasks can come together, so a last streak at the bottom must be this many times as long as recent ones.
LONGER_STREAK = 1.5
# Public runs that end well often lose two thirds of their best for a moment. A crash loses more.
CRASH_SHARE = 0.75
# The shortest real crash in them took this share of its run. Shorter dips are streaks of bad luck.
SHORTEST_CRASH = 0.005
# A checkpoint with fewer groups or episodes of its own is also judged by twice as many that came next.
FEW_OF_ITS_OWN = 12

# Domains

# The chance that any of a healthy run's domains is blocked by a test that looks once. They divide it among them.
ANY_DOMAIN = 0.01
# In a real hard domain with a sound grader, about this share of the groups had a success.
HARD_DOMAIN = 0.05

# Evals

# A large eval can prove a loss that nobody would notice.
SMALLEST_LOSS = 0.02
# Up to this share of the tasks may be in one eval only. They count against the run.
FEW_LOST = 0.1
# A log does not say how large its eval is. The smallest in common use, AIME, has this many tasks.
SMALL_EVAL = 30
# Returns have no scale to tell their noise by, so it is a guess with these degrees of freedom. With fewer, three evals
# would not show the public collapses of A2C on Hopper (810, 2264, 835) and DQN on CartPole (134, 500, 171).
DEGREES_OF_A_GUESS = 10
# With this many evals, there are MIN_UNITS changes after the first to show their own noise.
ENOUGH_EVALS = 6
# The variance that they show is rough, so it overrules a small eval's only if it is this many times as large.
FAR_NOISIER = 2
# Of the error rate for a gain, evals have this share. Training, which may stand in for a weak eval, has the rest.
SHARE_OF_EVALS = 0.75
# Under `release`, a smaller gain in success is not worth a new model, however sure it is.
RELEASE_MIN_GAIN = 0.01
# Over the square of their number, the chance for each pair of evals: about 1% in all. 0.025 would pass a public
# GRPO run on MATH whose eval went from 56 to 26 and ended at 39 (rasbt's, with a conditional format reward).
ANY_EVAL = 0.03
# "Not worse" allows for this many broken tasks that a small eval missed, which keeps it within ALPHA.
MISSED_TASKS = 1.5

# Benchmarks

# A large benchmark can prove a smaller change, which nobody would notice. Outside 0 to 1, it is of the score before.
POINT = 0.01
# How far an export may be below its source. A tighter limit takes more tasks to prove than most benchmarks have.
EXPORT_MARGIN = 5 * POINT
# Guessing scores at most this share, as it does on questions with two answers.
GUESSING = 0.5
# Noise does a little better than chance, as it prefers short answers: by this share of the way to the nearer end.
LUCKY_GUESSING = 0.15
# Even a close copy of a model flips a few tasks in a hundred, so with this many solved and unsolved, some task differs.
TOO_MANY_ALIKE = 100
# For whether two models solve the same tasks. It is asked of each score, and of each earlier model.
RESEMBLANCE_ALPHA = 0.001

# Graders

# A grader that slips on one answer in a hundred, as on a timeout, disagrees with itself in 2% of its repeats.
MAX_REGRADED = 0.05
# With fewer answers that came again, a grader that flips a fifth of its grades would often go unseen.
FEWEST_REPEATED = 20
# Rewards that are closer than this many of their domain's standard deviations are one grade: batching moves a
# reward model's score, but by far less.
ANOTHER_GRADE = 0.25
