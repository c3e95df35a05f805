/* scene.c - what each scene looks like. scene_fill.c draws the events. */
#include "tools/cli/loadgen/scene.h"

#include <math.h>

#include "support/numbers.h"
#include "support/random.h"

const char *const SCENE_NAMES[] = {"lidar",   "reference", "spectrum", "noise",
                                   "one-bin", "crowded",   "uneven",   NULL};

enum {
    MOTION_FRAMES = 400, /* One swing to and fro. */
    N_VEILS = 3,
};

/* Depths are shares of the histogram's length. Veils hang at 0.25 or nearer and surfaces lie at
 * 0.35 or beyond, so that returns never overlap. */
static const double NEAREST = 0.35, FARTHEST = 0.9, SKY = 1;
static const double PULSE_SIGMA = 2;

/* Where a pixel looks: -1 to 1 from left to right, and from top to bottom. */
struct ray {
    double x, y;
};

struct scene_frame scene_at(const struct scene *scene, uint64_t frame)
{
    const uint64_t period = scene->cycle ? scene->cycle : MOTION_FRAMES;
    const double angle = 2 * M_PI * (double)(frame % period) / (double)period;
    /* A short cycle gets a short swing, so that things move at the same speed. */
    const double reach = scene->still ? 0 : MIN(1, (double)period / MOTION_FRAMES);
    return (struct scene_frame){
        .scene = scene,
        .seed = random_mix(scene->seed, scene->cycle ? frame % scene->cycle : frame),
        .sway = reach * sin(angle),
        .swing = reach * cos(angle),
    };
}

static struct ray ray_of(const struct scene *scene, uint32_t pixel)
{
    const uint32_t row = pixel / (uint32_t)scene->columns;
    const uint32_t column = pixel % (uint32_t)scene->columns;
    return (struct ray){(2.0 * column + 1) / (double)scene->columns - 1,
                        (2.0 * row + 1) / (double)scene->rows - 1};
}

static double ball_depth(struct ray ray, struct ray centre, double radius, double depth)
{
    const double dx = ray.x - centre.x, dy = ray.y - centre.y;
    const double inside = radius * radius - dx * dx - dy * dy;
    return inside > 0 ? depth - 0.35 * sqrt(inside) : SKY;
}

static double land_depth(struct ray ray)
{
    const double horizon = 0.1;
    if (ray.y > horizon) {
        return 0.78 - 0.42 * (ray.y - horizon) / (1 - horizon);
    }
    const double ridge = MIN(-0.85 + 0.9 * fabs(ray.x + 0.45), -0.6 + 0.7 * fabs(ray.x - 0.55));
    return ray.y < ridge ? SKY : 0.78 + 0.12 * (horizon - ray.y);
}

static double surface_depth(const struct scene_frame *frame, struct ray ray)
{
    const struct ray big = {-0.2 + 0.5 * frame->sway, 0.2};
    const struct ray small = {0.45 - 0.3 * frame->sway, -0.25 + 0.35 * frame->swing};
    const double balls = MIN(ball_depth(ray, big, 0.42, 0.51 + 0.01 * frame->swing),
                             ball_depth(ray, small, 0.24, 0.66));
    return MIN(balls, land_depth(ray));
}

/* A pane of glass, a net and a drifting cloud. */
static bool veil_covers(const struct scene_frame *frame, struct ray ray, unsigned veil)
{
    const struct ray cloud = {0.3 * frame->swing, 0.3};
    switch (veil) {
    case 0:
        return ray.x < 0.2 && ray.y > -0.3;
    case 1:
        return ray.y > 0.15 - 0.2 * ray.x;
    default:
        return ball_depth(ray, cloud, 0.55, 0) != SKY;
    }
}

static uint32_t share_of(const struct scene *scene, double share)
{
    return (uint32_t)(share * (double)scene->events + 1e-6); /* 0.15 x 1000 is not to be 149. */
}

static void add_return(struct scene_truth *truth, const struct scene *scene, double depth,
                       double sigma, double share)
{
    const unsigned room = scene->bins >= 256 ? SCENE_MAX_RETURNS : scene->bins >= 128 ? 2 : 1;
    const struct scene_return added = {
        .position = depth * (double)(scene->bins - 1),
        .sigma = MIN(sigma, (double)scene->bins / 32),
        .events = share_of(scene, share),
    };
    if (truth->n_returns < room && added.events) {
        truth->returns[truth->n_returns++] = added;
    }
}

/* The reference scene is the lidar's with a wall for a sky and every veil everywhere. The faintest
 * return, 90 of 1000 events, has a position error of 0.21 bins. */
static void add_lidar_returns(struct scene_truth *truth, const struct scene_frame *frame,
                              uint32_t pixel)
{
    static const double VEIL_SHARES[N_VEILS] = {0.15, 0.12, 0.09};
    const struct scene *scene = frame->scene;
    const bool everywhere = scene->kind != SCENE_LIDAR;
    const struct ray ray = ray_of(scene, pixel);
    const double depth = surface_depth(frame, ray);
    if (depth == SKY && !everywhere) {
        return;
    }
    add_return(truth, scene, CLAMP(depth, NEAREST, FARTHEST), PULSE_SIGMA,
               everywhere ? 0.24 : 0.42 - 0.2 * depth);
    for (unsigned veil = 0; veil < N_VEILS; veil++) {
        if (everywhere || veil_covers(frame, ray, veil)) {
            const double tilt = 0.005 * (ray.x + ray.y * frame->sway);
            add_return(truth, scene, 0.06 + 0.09 * veil + tilt, PULSE_SIGMA, VEIL_SHARES[veil]);
        }
    }
}

static void add_spectrum_lines(struct scene_truth *truth, const struct scene *scene, uint32_t pixel)
{
    struct random random = {random_mix(scene->seed, pixel)};
    const double gain = 0.99 + 0.02 * random_unit(&random);
    add_return(truth, scene, 0.47 * gain, 2.5, 0.22);
    add_return(truth, scene, 0.84 * gain, 2.8, 0.17);
    add_return(truth, scene, 0.30 * gain, 2.0, 0.12);
    add_return(truth, scene, 0.16 * gain, 1.5, 0.08);
}

/* Strong and weak lines take turns, 7 sigma apart. */
static void add_crowded_lines(struct scene_truth *truth, const struct scene *scene)
{
    const double gap = 7 * MIN(PULSE_SIGMA / (double)scene->bins, 1. / 128);
    for (int i = 0; i < SCENE_MAX_RETURNS; i++) {
        const bool is_weak = i >= SCENE_MAX_RETURNS / 2;
        const int place = 2 * i % SCENE_MAX_RETURNS + is_weak;
        add_return(truth, scene, 0.3 + gap * place, PULSE_SIGMA, is_weak ? 0.07 : 0.15);
    }
}

struct scene_truth scene_truth(const struct scene_frame *frame, uint32_t pixel)
{
    const struct scene *scene = frame->scene;
    struct scene_truth truth = {.invalid = share_of(scene, 0.2)};
    struct random random = {random_mix(~frame->seed, pixel)};
    const uint64_t middle_bin = scene->bins / 2;
    switch (scene->kind) {
    case SCENE_LIDAR: /* Totals that differ by pixel and frame show up data in the wrong place. */
        truth.invalid = share_of(scene, 0.15 + 0.1 * random_unit(&random));
        add_lidar_returns(&truth, frame, pixel);
        break;
    case SCENE_REFERENCE:
        add_lidar_returns(&truth, frame, pixel);
        break;
    case SCENE_UNEVEN:
        truth.slack = PULSE_SIGMA;
        add_lidar_returns(&truth, frame, pixel);
        break;
    case SCENE_SPECTRUM:
        truth.invalid = share_of(scene, 0.1 * random_unit(&random));
        add_spectrum_lines(&truth, scene, pixel);
        break;
    case SCENE_CROWDED:
        truth.invalid = 0;
        add_crowded_lines(&truth, scene);
        break;
    case SCENE_ONE_BIN:
        truth = (struct scene_truth){.n_returns = scene->events > 0};
        truth.returns[0] = (struct scene_return){(double)middle_bin, 0, (uint32_t)scene->events};
        break;
    default:
        break;
    }
    truth.valid = (uint32_t)scene->events - truth.invalid;
    return truth;
}
