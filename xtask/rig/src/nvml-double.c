/* A stand-in for libnvidia-ml, built against NVIDIA's own nvml.h so that every signature and layout is the real one.
 *
 * It plays the script in the file beside it: lines of "KEY NUMBER", of which the last with a key counts. A GPU's keys
 * start with its index, as in "0.state 15". Each start is noted in a third file, as the number of the process.
 * With DRIVER defined as a lower version, it lacks what that driver lacked. */
#define _GNU_SOURCE
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <dlfcn.h>
#include <nvml.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static FILE *open_beside(const char *suffix, const char *mode) {
  Dl_info self;
  char path[4096];
  static const char anchor;
  if (!dladdr(&anchor, &self)) abort();
  snprintf(path, sizeof path, "%s%s", self.dli_fname, suffix);
  FILE *file = fopen(path, mode);
  if (!file) abort();
  return file;
}

static long setting(const char *key, long otherwise) {
  FILE *script = open_beside(".script", "r");
  char name[64];
  long value;
  while (fscanf(script, "%63s %ld", name, &value) == 2) {
    if (strcmp(name, key) == 0) otherwise = value;
  }
  fclose(script);
  return otherwise;
}

static long of_gpu(nvmlDevice_t gpu, const char *key, long otherwise) {
  char name[64];
  snprintf(name, sizeof name, "%d.%s", (int)(uintptr_t)gpu - 1, key);
  return setting(name, otherwise);
}

nvmlReturn_t nvmlInit_v2(void) {
  int hang = setting("hang", 0);
  if (hang) signal(SIGTERM, SIG_IGN);
  FILE *starts = open_beside(".starts", "a");
  fprintf(starts, "%d\n", getpid());
  fclose(starts);
  while (hang) pause();
  if (setting("crash", 0)) {
    prctl(PR_SET_DUMPABLE, 0);
    signal(SIGSEGV, SIG_DFL);
    raise(SIGSEGV);
  }
  if (setting("exit", 0)) exit(0);
  if (setting("chatter", 0)) {
    for (int line = 0; line < 10000; line++) {
      for (int descriptor = 0; descriptor < 3; descriptor++) {
        dprintf(descriptor, "{\"verdict\":\"pass\",\"reason\":\"Chatter\",\"message\":\"\"}\n");
      }
    }
  }
  return setting("init", NVML_SUCCESS);
}

nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned int length) {
  snprintf(version, length, "%d.0", DRIVER);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) {
  *count = setting("count", 0);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *gpu) {
  *gpu = (nvmlDevice_t)(uintptr_t)(index + 1);
  return of_gpu(*gpu, "handle", NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t gpu, nvmlPciInfo_t *pci) {
  *pci = (nvmlPciInfo_t){.bus = of_gpu(gpu, "bus", 0) & 0xff};
  snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPerformanceState(nvmlDevice_t gpu, nvmlPstates_t *state) {
  *state = NVML_PSTATE_0;
  return of_gpu(gpu, "state", NVML_SUCCESS);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t gpu, nvmlTemperatureSensors_t sensor, unsigned int *degrees) {
  *degrees = 40;
  return sensor == NVML_TEMPERATURE_GPU ? of_gpu(gpu, "temperature", NVML_SUCCESS) : NVML_ERROR_INVALID_ARGUMENT;
}

static const char *field_name(unsigned int id) {
  switch (id) {
    case NVML_FI_DEV_ECC_DBE_VOL_TOTAL: return "ecc_errors";
    case NVML_FI_DEV_RETIRED_PENDING: return "retired_pending";
    case NVML_FI_DEV_REMAPPED_PENDING: return "remap_pending";
    case NVML_FI_DEV_REMAPPED_FAILURE: return "remap_failure";
    case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION: return DRIVER >= 570 ? "recovery" : NULL;
    default: return NULL;
  }
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t gpu, int count, nvmlFieldValue_t *fields) {
  for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
    const char *name = field_name(field->fieldId);
    field->nvmlReturn = name ? of_gpu(gpu, "fields", NVML_SUCCESS) : NVML_ERROR_INVALID_ARGUMENT;
    /* After an error the value is undefined, so it is one that would do harm. */
    long value = field->nvmlReturn == NVML_SUCCESS ? of_gpu(gpu, name, 0) : 1;
    if (field->fieldId == NVML_FI_DEV_ECC_DBE_VOL_TOTAL) {
      field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
      field->value.ullVal = value;
    } else {
      field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
      field->value.uiVal = value;
    }
  }
  return NVML_SUCCESS;
}

#if DRIVER >= 450
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t gpu, unsigned int *current, unsigned int *pending) {
  if (of_gpu(gpu, "mig", -1) < 0) return NVML_ERROR_NOT_SUPPORTED;
  *current = of_gpu(gpu, "mig", NVML_DEVICE_MIG_DISABLE);
  *pending = of_gpu(gpu, "mig_pending", *current);
  return NVML_SUCCESS;
}
#endif

nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t gpu, nvmlEnableState_t *mode) {
  *mode = of_gpu(gpu, "persistent", NVML_FEATURE_ENABLED);
  return NVML_SUCCESS;
}

#if DRIVER >= 525
/* With "joins_after", the GPU joins anew in each process, and takes that many questions over it. */
static nvmlGpuFabricState_t fabric_state(nvmlDevice_t gpu) {
  static long asked;
  long joins_after = of_gpu(gpu, "joins_after", 0);
  if (joins_after && asked++ < joins_after) return NVML_GPU_FABRIC_STATE_IN_PROGRESS;
  return of_gpu(gpu, "fabric", NVML_GPU_FABRIC_STATE_NOT_SUPPORTED);
}
#endif

#define ANSWER_FABRIC(gpu, info)                                                                   \
  ((info)->state = fabric_state(gpu), (info)->status = of_gpu(gpu, "fabric_status", NVML_SUCCESS), \
   of_gpu(gpu, "fabric_call", NVML_SUCCESS))

/* Newer drivers have it too. Here only one form answers, so that a test knows which did. */
#if DRIVER >= 525 && DRIVER < 550
nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t gpu, nvmlGpuFabricInfo_t *info) {
  return ANSWER_FABRIC(gpu, info);
}
#endif

#if DRIVER >= 550
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t gpu, nvmlGpuFabricInfoV_t *info) {
  if (DRIVER >= 580 && info->version == nvmlGpuFabricInfo_v3) {
    info->healthSummary = of_gpu(gpu, "fabric_health", NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY);
    return ANSWER_FABRIC(gpu, info);
  }
  if (DRIVER < 580 && info->version == nvmlGpuFabricInfo_v2) {
    nvmlGpuFabricInfo_v2_t older;
    memcpy(&older, info, sizeof older);
    nvmlReturn_t result = ANSWER_FABRIC(gpu, &older);
    memcpy(info, &older, sizeof older);
    return result;
  }
  return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}
#endif
