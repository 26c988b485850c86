/* Statuses, the library's version, and the macros that every header uses. */
#ifndef OPS_STATUS_H
#define OPS_STATUS_H

#define OPS_VERSION_MAJOR 0
#define OPS_VERSION_MINOR 1
#define OPS_VERSION_PATCH 0

#ifdef __cplusplus
#define OPS_API extern "C" __attribute__((visibility("default")))
#else
#define OPS_API __attribute__((visibility("default")))
#endif

/* After any status but OPS_OK, ops_last_error() gives the cause in words. */
typedef enum ops_status {
    OPS_OK = 0,
    OPS_INVALID_ARGUMENT = 1, /* wrong on every device */
    OPS_UNSUPPORTED = 2,      /* valid, but not with this device, build or setting */
    OPS_OUT_OF_MEMORY = 3,
    OPS_SHORT_WORKSPACE = 4, /* the caller's workspace is smaller than ops_query() asks for */
    OPS_DEVICE_ERROR = 5,
    OPS_IO_ERROR = 6
} ops_status;

/* "ok", "invalid argument", ... */
OPS_API const char *ops_status_name(ops_status status);

/* The version of the library that is loaded, as "major.minor.patch". */
OPS_API const char *ops_version(void);

#endif
