#include "tools/cli/bench/sections.h"

#include "tools/cli/stop.h"

const struct large_detector LARGE_DETECTORS[] = {
    {"lifetime_256", "256 x 256 x 1024, 400,000 events", 256, 1024, 400000},
    {"lifetime_512", "512 x 512 x 1024, 1,000,000 events", 512, 1024, 1000000},
    {"sparse_512", "512 x 512 x 256, 100,000 events", 512, 256, 100000},
    {"neutron_1024", "1024 x 1024 x 512, 100,000 events", 1024, 512, 100000},
};

struct measurement attempt(struct bench *bench, trial_kind *kind, struct trial trial,
                           const char *name, const char *label)
{
    struct measurement measurement = {0};
    struct error error;
    if (!stop_requested() && kind(&trial, &measurement, &error)) {
        figures_add_failure(&bench->figures, name, label, error.text);
        measurement.frames_per_second = 0;
    }
    return measurement;
}

struct trial with(struct trial trial, const char *setting)
{
    size_t n_settings = 0;
    while (trial.settings[n_settings]) {
        n_settings++;
    }
    trial.settings[n_settings] = setting;
    return trial;
}

struct trial with_topics(struct trial trial, unsigned topics)
{
    trial.topics = topics;
    return trial;
}

struct trial with_detector(struct trial trial, const struct large_detector *detector)
{
    trial.load.scene.rows = trial.load.scene.columns = detector->side;
    trial.load.scene.bins = detector->bins;
    trial.load.frame_events = detector->frame_events;
    return trial;
}
