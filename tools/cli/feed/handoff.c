#include "tools/cli/feed/handoff.h"

size_t handoff_claim(struct handoff *handoff)
{
    pthread_mutex_lock(&handoff->mutex);
    while (handoff->n_committed - handoff->n_released == handoff->n_buffers) {
        pthread_cond_wait(&handoff->changed, &handoff->mutex);
    }
    const size_t number = handoff->n_committed % handoff->n_buffers;
    pthread_mutex_unlock(&handoff->mutex);
    return number;
}

static void announce_and_unlock(struct handoff *handoff)
{
    pthread_mutex_unlock(&handoff->mutex);
    pthread_cond_signal(&handoff->changed);
}

void handoff_commit(struct handoff *handoff)
{
    pthread_mutex_lock(&handoff->mutex);
    handoff->n_committed++;
    announce_and_unlock(handoff);
}

void handoff_close(struct handoff *handoff)
{
    pthread_mutex_lock(&handoff->mutex);
    handoff->is_closed = true;
    announce_and_unlock(handoff);
}

bool handoff_take(struct handoff *handoff, size_t *number)
{
    pthread_mutex_lock(&handoff->mutex);
    while (handoff->n_committed == handoff->n_released && !handoff->is_closed) {
        pthread_cond_wait(&handoff->changed, &handoff->mutex);
    }
    const bool has_one = handoff->n_committed != handoff->n_released;
    *number = handoff->n_released % handoff->n_buffers;
    pthread_mutex_unlock(&handoff->mutex);
    return has_one;
}

void handoff_release(struct handoff *handoff)
{
    pthread_mutex_lock(&handoff->mutex);
    handoff->n_released++;
    announce_and_unlock(handoff);
}
