/* What bindgen cannot take from Slurm's headers: macros, and what differs between releases. */

#include <slurm/slurm.h>
#include <slurm/slurm_version.h>
#include <slurm/slurmdb.h>
#include <slurm/spank.h>

/* Gives a macro a constant that bindgen can evaluate, with a GPUVET_ prefix. */
#define EXPOSE(name) static const uint32_t GPUVET_##name = name

EXPOSE(NO_VAL);
EXPOSE(INFINITE);
EXPOSE(SHOW_ALL);
EXPOSE(SHOW_DETAIL);
EXPOSE(SHOW_MIXED);
EXPOSE(NODE_STATE_BASE);
EXPOSE(NODE_STATE_DRAIN);
EXPOSE(NODE_STATE_UNDRAIN);
EXPOSE(NODE_RESUME);
EXPOSE(NODE_STATE_FAIL);
EXPOSE(NODE_STATE_REBOOT_REQUESTED);
EXPOSE(NODE_STATE_REBOOT_ISSUED);
EXPOSE(NODE_STATE_INVALID_REG);
EXPOSE(NODE_STATE_COMPLETING);
EXPOSE(NODE_STATE_NO_RESPOND);
EXPOSE(NODE_STATE_POWERED_DOWN);
EXPOSE(NODE_STATE_POWERING_DOWN);
EXPOSE(NODE_STATE_POWERING_UP);
EXPOSE(NODE_STATE_PLANNED);
EXPOSE(NODE_STATE_RES);
EXPOSE(NODE_STATE_CLOUD);
EXPOSE(NODE_STATE_DYNAMIC_NORM);
EXPOSE(PARTITION_UP);
EXPOSE(NODE_STATE_MAINT);
EXPOSE(RESERVE_FLAG_MAINT);
EXPOSE(KILL_JOB_BATCH);
EXPOSE(KILL_STEPS_ONLY);
EXPOSE(SLURM_BATCH_SCRIPT);
EXPOSE(SLURM_EXTERN_CONT);
EXPOSE(JOB_REQUEUE);
EXPOSE(JOB_REQUEUE_HOLD);
EXPOSE(JOB_STATE_BASE);
EXPOSE(JOB_COMPLETING);
EXPOSE(JOB_RESIZING);
EXPOSE(JOBCOND_FLAG_DUP);
EXPOSE(JOBCOND_FLAG_NO_STEP);
EXPOSE(JOBCOND_FLAG_NO_TRUNC);
EXPOSE(JOBCOND_FLAG_NO_WHOLE_HETJOB);
EXPOSE(JOBCOND_FLAG_NO_DEFAULT_USAGE);
EXPOSE(SLURMDB_JOB_FLAG_NOTSET);
EXPOSE(ESLURM_INVALID_JOB_ID);
EXPOSE(ESPANK_ENV_NOEXIST);

/* Exported by every release, but in no public header. */
int slurm_forward_data(char **nodelist, char *address, uint32_t len, const char *data);
char *slurm_xstrdup(const char *text);
void slurm_xfree(void **pointer);

/* The name in the config that slurm_init has read. Slurm owns the string. */
char *gpuvet_cluster_name(void);

/* SlurmUser's uid in that config. */
uint32_t gpuvet_slurm_user(void);

/* NULL for an unknown user. The C library owns the string, and the next call overwrites it. */
char *gpuvet_user_name(uint32_t uid);

/* Each of these has the same signature in every release, and what it wraps does not. */
void gpuvet_free_conf(slurm_conf_t *conf);
int gpuvet_load_job(job_info_msg_t **answer, uint32_t job_id);
int gpuvet_notify_job(uint32_t job_id, char *message);
int gpuvet_requeue(uint32_t job_id, uint32_t flags);
uint32_t gpuvet_job_id(const slurm_job_info_t *job);

/* Selects a whole job, or one task of an array unless array_task_id is NO_VAL. */
slurm_selected_step_t gpuvet_select_job(uint32_t job_id, uint32_t array_task_id);
