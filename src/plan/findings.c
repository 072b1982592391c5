/* The file is JSON: a format, its version, the release and machine that the timings hold for, the
 * findings as an object from problem to choice, and a CRC-32 of those texts. */
#include "plan/findings.h"

#include <stdatomic.h>
#include <string.h>
#include <zlib.h>

#include "base/document.h"
#include "base/lock.h"
#include "target/target.h"

enum { FORMAT_VERSION = 1, MOST_FILE_BYTES = 1024 * TW_MAX_FINDINGS };
static const char FORMAT[] = "tilewise findings";

static json_t *store; /* oldest first; under the lock */
static _Atomic int64_t epoch, events[TW_PLANNING_EVENTS];

bool tw_recall_finding(tw_finding *finding) {
    tw_lock();
    const char *choice = json_string_value(json_object_get(store, finding->problem));
    if (choice)
        snprintf(finding->choice, sizeof finding->choice, "%s", choice);
    tw_unlock();
    return choice;
}

/* Gives up `findings`. */
static tw_status keep_all(json_t *findings) {
    tw_lock();
    store = store ? store : json_object();
    const int failed = json_object_update(store, findings);
    while (json_object_size(store) > TW_MAX_FINDINGS)
        json_object_del(store, json_object_iter_key(json_object_iter(store)));
    json_decref(findings);
    tw_unlock();
    return failed ? TW_FAIL(TW_ERROR_MEMORY, "out of memory for findings") : TW_OK;
}

tw_status tw_keep_finding(const tw_finding *finding) {
    return keep_all(json_pack("{ss}", finding->problem, finding->choice));
}

int64_t tw_count_findings(void) {
    tw_lock();
    const size_t count = json_object_size(store);
    tw_unlock();
    return (int64_t)count;
}

int64_t tw_findings_epoch(void) {
    return epoch;
}

void tw_findings_clear(void) {
    tw_lock();
    json_decref(store);
    store = NULL;
    tw_unlock();
    epoch++;
}

void tw_count_planning(tw_planning_event event) {
    events[event]++;
}

tw_planning_counts tw_get_planning_counts(void) {
    return (tw_planning_counts){events[TW_SEARCHED], events[TW_REUSED], events[TW_MEASURED],
                                tw_count_findings()};
}

/* In any order, or -1 if something is no finding. */
static json_int_t checksum_of(json_t *findings) {
    const char *problem;
    json_t *value;
    uLong sum = 0;
    json_object_foreach (findings, problem, value) {
        const char *choice = json_string_value(value);
        if (!choice || strlen(choice) >= TW_FINDING_TEXT_BYTES)
            return -1;
        sum ^= crc32_z(crc32_z(0, (const Bytef *)problem, strlen(problem)), (const Bytef *)choice,
                       strlen(choice));
    }
    return json_is_object(findings) ? (json_int_t)sum : -1;
}

tw_status tw_findings_save(const char *path) {
    TW_REQUIRE(path);
    tw_machine_name machine;
    TW_TRY(tw_name_host(&machine));
    tw_lock();
    json_t *findings = store ? json_deep_copy(store) : json_object();
    tw_unlock();
    json_t *document = json_pack("{ss si ss ss sI so}", "format", FORMAT, "version", FORMAT_VERSION,
                                 "release", TW_VERSION, "machine", machine.text, "checksum",
                                 checksum_of(findings), "findings", findings);
    char *text;
    TW_TRY(tw_write_document(document, TW_JSON, &text));
    const tw_status status = tw_text_write(path, text);
    tw_text_free(text);
    return status;
}

static const char *text_at(const json_t *document, const char *key) {
    return json_string_value(json_object_get(document, key));
}

/* -1 if there is none. */
static json_int_t count_at(const json_t *document, const char *key) {
    const json_t *value = json_object_get(document, key);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static tw_status take_document(json_t *document) {
    const char *format = text_at(document, "format"), *release = text_at(document, "release"),
               *machine = text_at(document, "machine");
    const json_int_t version = count_at(document, "version"),
                     checksum = count_at(document, "checksum");
    json_t *findings = json_object_get(document, "findings");
    if (!format || strcmp(format, FORMAT) != 0 || version < 0)
        return TW_FAIL(TW_ERROR_FORMAT, "this is not a file of findings");
    if (version != FORMAT_VERSION)
        return TW_FAIL(TW_ERROR_FORMAT,
                       "its format has version %lld, and this release reads version %d",
                       (long long)version, FORMAT_VERSION);
    if (!release || !machine || checksum < 0 || checksum != checksum_of(findings))
        return TW_FAIL(TW_ERROR_FORMAT,
                       "it is damaged: a field is missing, or the checksum is wrong");
    if (strcmp(release, TW_VERSION) != 0)
        return TW_FAIL(TW_ERROR_FORMAT,
                       "it is stale: release %.40s measured it, and this is " TW_VERSION, release);
    tw_machine_name own;
    TW_TRY(tw_name_host(&own));
    if (strcmp(machine, own.text) != 0)
        return TW_FAIL(TW_ERROR_FORMAT,
                       "it is foreign: it was measured on \"%.200s\", and this is \"%s\"", machine,
                       own.text);
    TW_TRY(keep_all(json_deep_copy(findings)));
    epoch++;
    return TW_OK;
}

tw_status tw_findings_load(const char *path) {
    TW_REQUIRE(path);
    json_t *document;
    TW_TRY(tw_read_document(path, MOST_FILE_BYTES, &document));
    const tw_status status = take_document(document);
    json_decref(document);
    return status == TW_OK ? TW_OK : TW_FAIL(status, "%s: %s", path, tw_last_error());
}
